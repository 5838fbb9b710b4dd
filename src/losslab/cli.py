"""The command line: picks the verb, and turns errors into a message and an exit status."""

import logging
import os
import sys
from importlib import import_module
from pathlib import Path

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from losslab.console import set_up_logging
from losslab.engine import signals
from losslab.engine.speed import tune_process
from losslab.errors import Failure, UsageError, missing_extra

log = logging.getLogger(__name__)

VERBS = {
    "train": ("[experiment=NAME] [KEY=VALUE...]", "train and test; -m sweeps"),
    "resume": ("RUN [KEY=VALUE...]", "continue a run in its folder"),
    "evaluate": ("RUN [KEY=VALUE...]", "test metrics of the best checkpoint"),
    "predict": ("RUN FILE...", "predictions as CSV on standard output"),
    "export": ("RUN [--format pt2|onnx]", "save the model for use elsewhere"),
    "surface": ("RUN", "draw the loss around the best weights"),
    "report": ("PATH... [--json] [--out DIR]", "rank runs and read their curves"),
}
HELP = "\n".join(
    ["usage:"]
    + [f"  losslab {f'{verb} {usage}':<40}{about}" for verb, (usage, about) in VERBS.items()]
    + ["", "Each verb has its own --help.", 'Bash completion: eval "$(losslab -sc install=bash)"']
)


def main() -> None:
    signals.install()
    tune_process()
    if str(Path.cwd()) not in sys.path:  # as under `python -m`, so that a _target_ can live here
        sys.path.append(str(Path.cwd()))
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    set_up_logging()
    try:
        try:
            dispatch(arguments)
        finally:
            signals.stop_if_signalled()
    except Failure as error:
        log.error("%s", error)
        return error.exit_status
    except (HydraException, OmegaConfBaseException) as error:
        extra = isinstance(error, MissingConfigException) and missing_extra(
            str(error).split("\n")[0]
        )
        log.error("%s", extra or shorten(str(error) or str(error.__cause__)))
        return UsageError.exit_status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        log.error("%s", error)
        return Failure.exit_status
    return 0


def dispatch(arguments: list[str]) -> None:
    verb, *rest = arguments or [""]
    if verb in ("-h", "--help"):
        print(HELP)
    elif verb in ("-sc", "--shell-completion"):
        complete(arguments)
    elif verb in VERBS:
        import_module(f"losslab.commands.{verb}").main(rest)
    else:
        raise UsageError((f"unknown verb {verb!r}\n" if verb else "a verb is needed\n") + HELP)


def complete(arguments: list[str]) -> None:
    """The shell calls the program with no verb, and Hydra's completion knows of none."""
    if any(argument.startswith("query=") for argument in arguments):
        program, _, line = os.environ.get("COMP_LINE", "").partition(" ")
        verb, space, rest = line.lstrip().partition(" ")
        if not space:
            print(*(name for name in VERBS if name.startswith(verb)))
        if not space or verb != "train":
            return
        os.environ["COMP_LINE"] = f"{program} {rest}"
    dispatch(["train", *arguments])


def shorten(message: str) -> str:
    """Hydra's message less its search path, with a list of options on one line."""
    message = message.partition("Config search path:")[0].replace("\n\t", " ")
    return "\n".join(line for line in message.splitlines() if line.strip())
