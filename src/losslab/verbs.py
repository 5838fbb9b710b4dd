from argparse import ArgumentParser

from losslab.commands import VERBS
from losslab.console import program


def parser_for(verb: str, takes_run: bool = True, takes_overrides: bool = False) -> ArgumentParser:
    parser = ArgumentParser(f"{program()} {verb}", description=VERBS[verb][1])
    if takes_run:
        parser.add_argument("run", metavar="RUN", help="a run's folder")
    if takes_overrides:
        parser.add_argument("overrides", metavar="KEY=VALUE", nargs="*", default=[])
    return parser
