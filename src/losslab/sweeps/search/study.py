"""Opens a search's Optuna study: a journal file that processes can share, even over NFS."""

import json
from typing import Any

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.storages import journal

from losslab.errors import UsageError
from losslab.files.atomic import replacing
from losslab.sweeps.folder import Sweep

NAME = "search"
STALE_LOCK = 10  # After this many seconds, the lock of a killed process is broken.

optuna.logging.set_verbosity(optuna.logging.WARNING)


def open_study(sweep: Sweep, **options: Any) -> optuna.Study:
    path = str(sweep.study_file)
    lock = journal.JournalFileOpenLock(path, grace_period=STALE_LOCK)
    storage = journal.JournalStorage(journal.JournalFileBackend(path, lock))
    study = optuna.create_study(storage=storage, study_name=NAME, load_if_exists=True, **options)
    # The grid and brute-force samplers call `stop` after their last point, and outside
    # `Study.optimize` that raises an error. `Sampling.limit` ends those searches instead.
    study.stop = lambda: None  # type: ignore[method-assign]
    return study


def repair_journal(sweep: Sweep) -> None:
    """Drops any line that a full disk or a kill has cut short. No job may be running."""
    if not sweep.study_file.exists():
        return
    lines = sweep.study_file.read_bytes().splitlines(keepends=True)
    if (whole := list(filter(is_whole, lines))) != lines:
        with replacing(sweep.study_file) as file:
            file.writelines(whole)


def is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def reopen_trial(study: optuna.Study, number: int) -> optuna.Trial:
    return optuna.Trial(study, number)  # With one study in the file, a trial's id is its number.


def build(key: str, node: DictConfig, **options: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", **options)
    except InstantiationException as error:
        raise UsageError(f"hydra.sweeper.{key}: {error.__cause__ or error}") from error
