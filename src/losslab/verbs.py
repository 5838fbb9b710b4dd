"""The verbs of the command line, and the argument parser that most of them start from."""

from argparse import ArgumentParser
from typing import NamedTuple

from losslab.console import program


class Verb(NamedTuple):
    module: str  # has `main(arguments)`, and is imported only when the verb is used
    usage: str
    summary: str


VERBS = {
    "train": Verb(
        "training.train", "[experiment=NAME] [KEY=VALUE...]", "train and test; -m sweeps"
    ),
    "check": Verb(
        "check.command", "[--json] [train's arguments]", "look for causes of bad training"
    ),
    "resume": Verb(
        "training.resume", "RUN|SWEEP [KEY=VALUE...]", "continue a run or a sweep in its folder"
    ),
    "evaluate": Verb(
        "inference.evaluate", "RUN [KEY=VALUE...]", "test metrics of the best checkpoint"
    ),
    "predict": Verb("inference.predict", "RUN FILE...", "predictions as CSV on standard output"),
    "export": Verb(
        "inference.export", "RUN [--format pt2|onnx]", "save the model for use elsewhere"
    ),
    "surface": Verb("inference.surface", "RUN", "draw the loss around the best weights"),
    "list": Verb("compare.listing", "[PATH] [--json]", "a line for each run, newest first"),
    "diff": Verb("compare.diff", "RUN [RUN]", "what differs in settings, code and data"),
    "report": Verb(
        "compare.report", "PATH... [--metric M] [--format F]", "rank runs, and say which are worse"
    ),
}


def parser_for(verb: str, takes_run: bool = True, takes_overrides: bool = False) -> ArgumentParser:
    parser = ArgumentParser(f"{program()} {verb}", description=VERBS[verb].summary)
    if takes_run:
        parser.add_argument("run", metavar="RUN", help="a run's folder, or `latest`")
    if VERBS[verb].module.startswith("inference."):
        about = "if the code has been edited since the run, the version to use"
        parser.add_argument("--code", choices=["run", "today"], help=about)
    if takes_overrides:
        parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[])
    return parser
