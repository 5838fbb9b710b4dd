"""The command line: picks the verb, and turns errors into a message and an exit status."""

import logging
import os
import shlex
import sys
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from losslab.console import program, set_up_logging
from losslab.errors import Failure, Requeue, SweepRequested, UsageError, missing_extra, require
from losslab.process import signals, slurm
from losslab.process.environment import is_rank_zero
from losslab.process.speed import tune_memory
from losslab.runs import SWEEP_FILE
from losslab.verbs import VERBS

log = logging.getLogger(__name__)
NAMING_OPTIONS = ("--out", "--metric", "--train-column", "--val-column")


def usage() -> str:
    name = program()
    verbs = [f"  {name} {f'{verb} {takes}':<40}{does}" for verb, (_, takes, does) in VERBS.items()]
    completion = f'Bash completion: eval "$({name} -sc install=bash)"'
    return "\n".join(["usage:", *verbs, "", "Each verb has its own --help.", completion])


def main() -> None:
    for stream in (
        sys.stdout,
        sys.stderr,
    ):  # Windows would use a code page that lacks most letters.
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    signals.install()
    tune_memory()
    if str(Path.cwd()) not in sys.path:  # This lets a `_target_` name a module in this folder.
        sys.path.append(str(Path.cwd()))
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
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
        log.error("%s", explain_parse_error(error))
        return UsageError.exit_status
    except (HydraException, OmegaConfBaseException) as error:
        first_line = str(error).partition("\n")[0]
        extra = isinstance(error, MissingConfigException) and missing_extra(first_line)
        log.error("%s", extra or shorten(str(error) or str(error.__cause__)))
        return UsageError.exit_status
    except BrokenPipeError:  # The program that reads our output, such as `head`, has ended.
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
        run_verb(verb, with_latest(verb, rest))
    else:
        raise UsageError((f"unknown verb {verb!r}\n" if verb else "a verb is needed\n") + usage())


def with_latest(verb: str, arguments: list[str]) -> list[str]:
    """The arguments with a run in place of `latest`, unless a file or folder has that name."""
    replaced = list(arguments)
    for index, argument in enumerate(arguments):
        is_run = argument == "latest" and (["", *arguments][index] not in NAMING_OPTIONS)
        if (is_run or argument == "init_from=latest") and not Path("latest").exists():
            from losslab.runs.find import latest

            path = str(latest(whole_sweep=verb in ("resume", "report", "list")))
            log.info("latest is %s", path)
            quoted = QuotedString(path, Quote.double).with_quotes()
            replaced[index] = path if is_run else f"init_from={quoted}"
    return replaced


def run_verb(verb: str, arguments: list[str]) -> None:
    """Runs the verb's `main`. `train` and `resume` of a sweep go to `losslab.sweeps` instead."""
    if verb == "resume" and arguments and Path(arguments[0], SWEEP_FILE).exists():
        return import_module("losslab.sweeps.command").resume(arguments)
    try:
        import_module(f"losslab.{VERBS[verb].module}").main(arguments)
        return
    except SweepRequested as request:
        config = request.config
    require(verb == "train", f"{verb} takes the settings of one run, not a sweep")
    import_module("losslab.sweeps.command").start(config)


def complete(arguments: list[str]) -> None:
    """Answers the shell's tab completion. We complete the verb, and Hydra completes the rest."""
    if any(argument.startswith("query=") for argument in arguments):
        command, _, line = os.environ.get("COMP_LINE", "").partition(" ")
        verb, space, rest = line.lstrip().partition(" ")
        if not space:
            print(*(name for name in VERBS if name.startswith(verb)))
        if not space or verb not in ("train", "check"):
            return
        os.environ["COMP_LINE"] = f"{command} {rest}"
    dispatch(["train", *arguments])


def explain_parse_error(error: OverrideParseException) -> str:
    """Hydra's error, and how to quote the value: accents and brackets must be inside quotes."""
    key, equals, value = error.override.partition("=")
    reason = shorten(str(error).partition("See https")[0])
    if not equals or '"' in value:
        return reason
    quoted = shlex.quote(f"{key}={QuotedString(value, Quote.double).with_quotes()}")
    return f"{reason}\nIf the value is text, write: {quoted}"


def shorten(message: str) -> str:
    """Hydra's message without its search path, and with any list of options on one line."""
    message = message.partition("Config search path:")[0].replace("\n\t", " ")
    return "\n".join(line for line in message.splitlines() if line.strip())
