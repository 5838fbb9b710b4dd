"""Runs a verb with a run's own code or with today's, and never lets one pass for the other."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches

from losslab.errors import UsageError, describe, require
from losslab.runs.code import Digests, changed_since, versions_of
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
CHOICES = "Add --code run for the code that the run has kept, or --code today for the edited code"


def latest_code(run: Run) -> Digests:
    """The version that the run's scores come from."""
    return [{}, *versions_of(run.result())][-1]


@contextmanager
def saved_code(run: Run) -> Iterator[None]:
    """Imports the run's copies in place of today's files, for the length of the block."""
    versions = versions_of(run.result())
    require(versions, f"{run.path} is from before version 0.4, and has kept no code")
    packages = {name.split("/")[0].removesuffix(".py") for name in versions[-1]} - {"losslab"}

    def unload() -> dict:
        names = [name for name in sys.modules if name.split(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    todays, folder = unload(), str(run.code_folder(len(versions)).resolve())
    sys.path.insert(0, folder)
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_none
        sys.path.remove(folder)
        unload()
        sys.modules.update(todays)


@contextmanager
def chosen_code(
    run: Run, choice: str | None, outputs: Callable[[], object] | None = None
) -> Iterator[None]:
    """`choice` is the option --code. Without it, an edit must leave `outputs()` as it was."""
    if choice == "run":
        with saved_code(run):
            # losslab's own files, and those that git ignores, can only be today's.
            if others := changed_since(latest_code(run)):
                log.warning("These files are today's, and have changed: %s", ", ".join(others))
            yield
        return
    if changed := changed_since(latest_code(run)):
        edited = f"{', '.join(changed)} changed after {run.path} was trained"
        if choice is None and outputs:
            require_same_outputs(run, outputs, edited)
        log.warning("%s. This uses today's code; --code run uses the run's", edited)
    yield


def require_same_outputs(run: Run, outputs: Callable[[], object], edited: str) -> None:
    logging.disable(logging.ERROR)  # The verb itself will show any warning, once.
    try:
        with saved_code(run):
            then = outcome_of(outputs)
        now = outcome_of(outputs)
    finally:
        logging.disable(logging.NOTSET)
    if then != now:
        raise UsageError(f"{edited}, and so have the model's outputs.\n  {CHOICES}")


def outcome_of(outputs: Callable[[], object]) -> object:
    """The outputs, or the error. If both versions fail alike, the verb goes on to report that."""
    try:
        return outputs()
    except Exception as error:
        return describe(error)
