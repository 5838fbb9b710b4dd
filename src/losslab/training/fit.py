"""Build, fit and test: what every rank of `train` and `resume` runs."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.strategies import ModelParallelStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks import Checkpoints
from losslab.config import Config
from losslab.data.info import DataInfo
from losslab.errors import UsageError, require
from losslab.lightning_patches.sharded import is_sharded
from losslab.lightning_patches.typed import callbacks_of, typed_trainer
from losslab.process.environment import environment
from losslab.process.launch import ranks
from losslab.process.random_state import seed_all
from losslab.process.speed import files_kept, threads_for
from losslab.runs.folder import Run
from losslab.training.build import build_model, describe_data, explain_mismatch, for_trainer
from losslab.training.input_ranges import InputRanges
from losslab.training.optimizer_check import OptimizerCheck
from losslab.training.outcome import Outcome
from losslab.training.scoring import Scorer, can_test
from losslab.training.seen_data import build_data_for_run
from losslab.training.start import Start
from losslab.training.trainers import build_trainer

log = logging.getLogger(__name__)


def fit(
    config: Config,
    run: Run,
    outcome: Outcome | None,
    overrides: Sequence[str] = (),
    *more: Callback,
) -> None:
    """Continues from the run's last checkpoint if it has one. Only rank 0 has an `outcome`."""
    data = build_data_for_run(config, run)
    info = describe_data(config, data, run.data_info())
    model = build_model(config, info)
    callbacks = [Start(config, run, model), OptimizerCheck(config, overrides), *more]
    if InputRanges.are_needed(data):
        callbacks.append(InputRanges(run))
    trainer = build_trainer(config, run, *callbacks)
    check_ranks(trainer, model, info, is_first=outcome is not None)
    if outcome:
        outcome.start(trainer)
    # `Start` restores a sharded run itself.
    checkpoint = run.last if run.last.exists() and not is_sharded(trainer.strategy) else None

    # Lightning sets this variable to 1. Every optimizer step asks whether there is a GPU, and
    # without one that then means a search of the disk for NVIDIA's library, up to 0.8 ms each time.
    quick_check = environment(PYTORCH_NVML_BASED_CUDA_CHECK="0")
    with files_kept(), threads_for(model), quick_check, ranks(trainer, config, run, outcome):
        seed_all(config["seed"])  # a split made in `setup` is then the same in fit and test
        with explained_errors(config, trainer, model):
            trainer.fit(
                model, datamodule=for_trainer(data), ckpt_path=checkpoint, weights_only=True
            )
        [checkpoints] = callbacks_of(trainer, Checkpoints)
        if is_sharded(trainer.strategy):  # its layers belong to the Trainer that has sharded them
            model = build_model(config, info)
        scorer = Scorer(config, run, model, data, trainer.loggers)
        metrics = {}
        if checkpoints.holds_average and trainer.enable_validation:
            log.info("best.ckpt holds SWA's average, and the closing metrics are its own")
            metrics = scorer.validate()
        if config["test"] and can_test(config, model, data):
            metrics |= scorer.test(typed_trainer(trainer).callbacks)
    if outcome:
        outcome.cut_short, outcome.metrics = checkpoints.cut_short, metrics


def check_ranks(trainer: Trainer, model: LightningModule, info: DataInfo, is_first: bool) -> None:
    if trainer.world_size > 1:
        full_batch = "this data is one full batch and cannot be split: use trainer.devices=1"
        require(info.splittable, full_batch)
    else:
        require(is_first, "this process is one of several ranks: add trainer=ddp")
    if isinstance(trainer.strategy, ModelParallelStrategy):
        require(
            is_overridden("configure_model", model),
            f"{type(model).__name__} must shard its layers in `configure_model`, as the text "
            "example does. On GPUs, `trainer=ddp trainer.strategy=fsdp` needs no such hook",
        )


@contextmanager
def explained_errors(config: Config, trainer: Trainer, model: LightningModule) -> Iterator[None]:
    """Errors that come from the config get a short message, in place of a traceback."""
    try:
        yield
    except (AssertionError, MisconfigurationException, RuntimeError, ValueError) as error:
        names_setting = re.search("`val_check_interval`|`data_parallel_size=|SLURM", str(error))
        if isinstance(error, MisconfigurationException) or names_setting:
            raise UsageError(str(error).strip()) from error
        if trainer.global_step == 0 and not is_sharded(trainer.strategy):
            explain_mismatch(config, model, error)
        raise
