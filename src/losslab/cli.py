"""The command line: picks the verb, and turns errors into a message and an exit status."""

import logging
import os
import shlex
import sys
from importlib import import_module
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from losslab.console import program, set_up_logging
from losslab.errors import Failure, Requeue, UsageError, missing_extra
from losslab.process import signals, slurm
from losslab.process.environment import is_rank_zero
from losslab.process.speed import tune_memory
from losslab.verbs import VERBS

log = logging.getLogger(__name__)


def usage() -> str:
    name = program()
    verbs = [f"  {name} {f'{verb} {takes}':<40}{does}" for verb, (_, takes, does) in VERBS.items()]
    completion = f'Bash completion: eval "$({name} -sc install=bash)"'
    return "\n".join(["usage:", *verbs, "", "Each verb has its own --help.", completion])


def main() -> None:
    signals.install()
    tune_memory()
    if str(Path.cwd()) not in sys.path:  # as under `python -m`, so that a _target_ can live here
        sys.path.append(str(Path.cwd()))
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    set_up_logging()
    try:
        try:
            dispatch(arguments)
        except Requeue:
            if is_rank_zero():
                slurm.requeue()
        finally:
            signals.stop_if_signalled()
    except Failure as error:
        log.error("%s", error)
        return error.exit_status
    except OverrideParseException as error:
        log.error("%s", unreadable(error))
        return UsageError.exit_status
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
        print(usage())
    elif verb in ("-sc", "--shell-completion"):
        complete(arguments)
    elif verb in VERBS:
        import_module(f"losslab.{VERBS[verb].module}").main(rest)
    else:
        raise UsageError((f"unknown verb {verb!r}\n" if verb else "a verb is needed\n") + usage())


def complete(arguments: list[str]) -> None:
    """The shell calls the program with no verb, and Hydra's completion knows of none."""
    if any(argument.startswith("query=") for argument in arguments):
        command, _, line = os.environ.get("COMP_LINE", "").partition(" ")
        verb, space, rest = line.lstrip().partition(" ")
        if not space:
            print(*(name for name in VERBS if name.startswith(verb)))
        if not space or verb not in ("train", "check"):
            return
        os.environ["COMP_LINE"] = f"{command} {rest}"
    dispatch(["train", *arguments])


def unreadable(error: OverrideParseException) -> str:
    """Hydra's grammar takes no accents or brackets outside quotes, and does not say so."""
    key, equals, value = error.override.partition("=")
    reason = shorten(str(error).partition("See https")[0])
    if not equals or '"' in value:
        return reason
    quoted = shlex.quote(f"{key}={QuotedString(value, Quote.double).with_quotes()}")
    return f"{reason}\nIf the value is text, write: {quoted}"


def shorten(message: str) -> str:
    """Hydra's message less its search path, with a list of options on one line."""
    message = message.partition("Config search path:")[0].replace("\n\t", " ")
    return "\n".join(line for line in message.splitlines() if line.strip())
