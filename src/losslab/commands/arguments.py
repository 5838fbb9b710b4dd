from argparse import ArgumentParser

from losslab.cli import VERBS


def parser_for(verb: str, takes_run: bool = True, takes_overrides: bool = False) -> ArgumentParser:
    parser = ArgumentParser(f"losslab {verb}", description=VERBS[verb][1])
    if takes_run:
        parser.add_argument("run", metavar="RUN", help="a run's folder")
    if takes_overrides:
        parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[])
    return parser
