"""Opens a search's Optuna study: a journal file that processes can share, even over NFS."""

from typing import Any

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.storages import journal

from losslab.errors import UsageError
from losslab.sweeps.folder import Sweep

NAME = "search"
STALE_LOCK = 10  # After this many seconds, the lock of a killed process is broken.

optuna.logging.set_verbosity(optuna.logging.WARNING)


def open_study(sweep: Sweep, **options: Any) -> optuna.Study:
    path = str(sweep.study_file)
    lock = journal.JournalFileOpenLock(path, grace_period=STALE_LOCK)
    storage = journal.JournalStorage(journal.JournalFileBackend(path, lock))
    return optuna.create_study(storage=storage, study_name=NAME, load_if_exists=True, **options)


def reopen_trial(study: optuna.Study, number: int) -> optuna.Trial:
    return optuna.Trial(study, number)  # With one study in the file, a trial's id is its number.


def build(key: str, node: DictConfig, **options: Any) -> Any:
    try:
        return instantiate(node, _convert_="all", **options)
    except InstantiationException as error:
        raise UsageError(f"hydra.sweeper.{key}: {error.__cause__ or error}") from error
