"""Runs a verb with a run's own code or with today's, and never lets one pass for the other."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

from losslab.errors import UsageError, describe, require
from losslab.runs.code import Digests, changed_since, module_name, todays_file, versions_of
from losslab.runs.folder import Run

log = logging.getLogger(__name__)
CHOICES = "Add --code run for the code that the run has kept, or --code today for the edited code"


def latest_code(run: Run) -> Digests:
    """The version that the run's scores come from."""
    return [{}, *versions_of(run.result())][-1]


def kept_file(run: Run, name: str) -> Path:
    return run.code_folder(len(versions_of(run.result()))) / name


@contextmanager
def saved_code(run: Run) -> Iterator[None]:
    """Imports the run's copies in place of today's files, for the length of the block."""
    versions = versions_of(run.result())
    require(versions, f"{run.path} is from before version 0.4, and has kept no code")
    packages = {name.split("/")[0].removesuffix(".py") for name in versions[-1]} - {"losslab"}

    def unload() -> dict:
        names = [name for name in sys.modules if name.split(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    folder = run.code_folder(len(versions)).resolve()
    finder = TodaysFiles([name for name in versions[-1] if not (folder / name).exists()])
    todays = unload()
    sys.path.insert(0, str(folder))
    sys.meta_path.append(finder)
    wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_none
        sys.meta_path.remove(finder)
        sys.path.remove(str(folder))
        unload()
        sys.modules.update(todays)


class TodaysFiles(MetaPathFinder):
    """Finds the files of a package that the run has no copy of, because git ignores them."""

    def __init__(self, names: list[str]) -> None:
        self.paths = {module_name(name): todays_file(name) for name in names}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        file = self.paths.get(name)
        return spec_from_file_location(name, file) if file else None


@contextmanager
def chosen_code(
    run: Run, choice: str | None, outputs: Callable[[], object] | None = None
) -> Iterator[None]:
    """`choice` is the option --code. Without it, an edit must leave `outputs()` as it was."""
    changed = changed_since(latest_code(run))
    lost = ", ".join(name for name in changed if not kept_file(run, name).exists())
    require(
        not lost or choice == "today" or not (choice or outputs),
        f"{lost} changed after {run.path} was trained, and the run has no copy, as git ignores it. "
        "Undo the edit. `predict` and `export` also take --code today",
    )
    if choice == "run":
        if library := ", ".join(name for name in changed if name.startswith("losslab/")):
            log.warning("losslab itself runs as it is today, with changes in %s", library)
        with saved_code(run):
            yield
        return
    if changed:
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
        raise UsageError(f"{edited}, and the versions give different results.\n  {CHOICES}")


def outcome_of(outputs: Callable[[], object]) -> object:
    """The outputs, or the error. If both versions fail alike, the verb goes on to report that."""
    try:
        return outputs()
    except Exception as error:
        return describe(error)
