"""The first moments of a fit: weights from another run, compiling, and the data's record."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch.nn.parameter import is_lazy

from losslab.config import Config
from losslab.data.info import DataInfo
from losslab.errors import Failure, UsageError
from losslab.lightning_patches.loops import restore_early
from losslab.lightning_patches.sharded import is_sharded
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.ranks import is_repeated
from losslab.runs.folder import Run
from losslab.training.own_splits import check_same_split
from losslab.training.seen_data import remember
from losslab.training.weights import (
    builds_late,
    load_into_ranks,
    load_weights,
    open_checkpoint,
)

log = logging.getLogger(__name__)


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
        data = typed_trainer(trainer).datamodule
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
            ranks = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
            line = f"{type(module).__name__}, {size:,} parameters, on {ranks}{module.device.type}"
            has_folder = self.run.config_file.exists()  # `check` has none
            log.info("%s", f"{line}: {self.run.path}" if has_folder else line)

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, index: int
    ) -> None:
        is_first = trainer.world_size > 1 and index == trainer.current_epoch == 0
        if is_first and is_repeated(trainer, batch) and trainer.is_global_zero:
            log.warning(
                "All ranks got the same first batch, so more ranks add nothing. A stream must "
                "divide itself, by `trainer.global_rank` and `trainer.world_size`"
            )
