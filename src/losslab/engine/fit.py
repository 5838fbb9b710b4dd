"""Build, fit and test: what every rank of `train` and `resume` runs."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.strategies import ModelParallelStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch.nn.parameter import is_lazy

from losslab.analysis.names import usual_names
from losslab.callbacks import Checkpoints
from losslab.config import Config
from losslab.data.info import DataInfo
from losslab.engine.build import build_model, describe_data, explain_mismatch, for_trainer
from losslab.engine.environment import environment
from losslab.engine.input_ranges import InputRanges
from losslab.engine.launch import ranks
from losslab.engine.optimizer_check import OptimizerCheck
from losslab.engine.outcome import Outcome
from losslab.engine.overlap import check_same_split
from losslab.engine.recall import recalled_data, remember
from losslab.engine.speed import threads_for
from losslab.engine.trainers import build_tester, build_trainer
from losslab.engine.weights import (
    BestWeights,
    builds_late,
    load_into_ranks,
    load_weights,
    open_checkpoint,
)
from losslab.errors import Failure, UsageError, require
from losslab.loop.declared import callbacks_of, declared
from losslab.loop.loops import restore_early
from losslab.loop.random_state import seed_all
from losslab.loop.ranks import is_repeated
from losslab.loop.sharded import is_sharded
from losslab.runs.folder import Run

log = logging.getLogger(__name__)


def fit(
    config: Config,
    run: Run,
    outcome: Outcome | None,
    overrides: Sequence[str] = (),
    *more: Callback,
) -> None:
    """Continues from the run's last checkpoint if it has one. Only rank 0 has an `outcome`."""
    data = recalled_data(config, run)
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
    with threads_for(model), quick_check, ranks(trainer, config, run, outcome):
        seed_all(config["seed"])  # a split made in `setup` is then the same in fit and test
        with explained_errors(config, trainer, model):
            trainer.fit(
                model, datamodule=for_trainer(data), ckpt_path=checkpoint, weights_only=True
            )
        [checkpoints] = callbacks_of(trainer, Checkpoints)
        if is_sharded(trainer.strategy):  # its layers belong to the Trainer that has sharded them
            model = build_model(config, info)
        metrics = {}
        if checkpoints.holds_average and trainer.enable_validation:
            log.info("best.ckpt holds SWA's average, and the closing metrics are its own")
            metrics = score(
                "validate", config, BestWeights(run, trainer.is_global_zero), model, data
            )
            metrics |= usual_names(metrics, "val")
        if config["test"] and can_test(config, model, data):
            metrics |= score("test", config, BestWeights(run, trainer.is_global_zero), model, data)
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


class Start(Callback):
    """What must wait for `setup` and `configure_model`, which may make the layers or the data."""

    def __init__(self, config: Config, run: Run, model: LightningModule) -> None:
        self.config, self.run = config, run
        self.resumes = run.last.exists()
        self.source = None if self.resumes else config["init_from"]
        self.is_late = builds_late(model)
        if not self.is_late:
            self.initialise(lambda checkpoint, path: load_weights(model, checkpoint, path))

    def initialise(self, load: Callable[[Config, Path], None]) -> None:
        if self.source:
            source = Run.open(self.source)
            try:
                load(open_checkpoint(source, source.best), source.best)
            except Failure as error:
                raise UsageError(f"init_from: {error}") from error

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        data = declared(trainer).datamodule
        if self.resumes and is_sharded(trainer.strategy):
            restore_early(trainer, open_checkpoint(self.run, self.run.last))
        if self.source and data:
            check_same_split(Run.open(self.source).config(), self.config, data)
        if self.is_late:
            self.initialise(partial(load_into_ranks, trainer))
        if self.config["compile"]:
            # In place, which keeps the checkpoint's keys. A step may call a child, not `forward`.
            for part in (module, *module.children()):
                if any(True for _ in part.parameters()):
                    part.compile()
        if trainer.is_global_zero:
            self.run.save_data_info(DataInfo.of(data))
            remember(self.config, self.run, data)
            size = sum(each.numel() for each in module.parameters() if not is_lazy(each))
            devices = f"{trainer.world_size} x " * (trainer.world_size > 1) + module.device.type
            name = type(module).__name__
            where = f": {self.run.path}" * self.run.config_file.exists()  # `check` has no folder
            log.info("%s, %s parameters, on %s%s", name, f"{size:,}", devices, where)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, index: int
    ) -> None:
        is_first = trainer.world_size > 1 and index == trainer.current_epoch == 0
        if is_first and is_repeated(trainer, batch) and trainer.is_global_zero:
            log.warning(
                "All ranks got the same first batch, so more ranks add nothing. A stream must "
                "divide itself, by `trainer.global_rank` and `trainer.world_size`"
            )


def can_test(config: Config, model: LightningModule, data: LightningDataModule) -> bool:
    has_loader = is_overridden("test_dataloader", for_trainer(data) or model)
    defined = has_loader and is_overridden("test_step", model)
    wanted = config["trainer"].get("limit_test_batches") != 0
    return defined and wanted and DataInfo.of(data).has_test_set


def score(
    stage: Literal["validate", "test"],
    config: Config,
    best: BestWeights,
    model: LightningModule,
    data: LightningDataModule,
    *more: Callback,
) -> dict[str, float]:
    """The best checkpoint's metrics."""
    seed_all(config["seed"])
    tester = build_tester(config, best, *more, all_ranks=torch.distributed.is_initialized())
    results = getattr(tester, stage)(model, datamodule=for_trainer(data), verbose=False)
    return {name: value for result in results for name, value in result.items()}
