"""The first moments of a fit: weights from another run, compiling, and the record of the data."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch.nn.parameter import is_lazy

from losslab.config import RunConfig
from losslab.data.info import DataInfo
from losslab.data.splits import SplitData
from losslab.errors import Failure, UsageError
from losslab.files.atomic import write_text
from losslab.lightning_patches.sharded import is_sharded, restore_callbacks_early
from losslab.lightning_patches.typed import typed_trainer
from losslab.process.random_state import seed_all
from losslab.process.ranks import is_same_on_all_shards
from losslab.runs.checkpoint_files import Checkpoint
from losslab.runs.folder import Run
from losslab.training.own_splits import check_same_split
from losslab.training.seen_data import save_seen_samples
from losslab.training.weights import (
    load_on_all_ranks,
    load_weights,
    may_add_layers,
    open_checkpoint,
)

log = logging.getLogger(__name__)
MAX_LINES_SHOWN = 40


class PrepareFit(Callback):
    """Does what must wait for `setup` and `configure_model`, which may make layers or load data."""

    needs_every_step = False

    def __init__(self, config: RunConfig, run: Run, model: LightningModule) -> None:
        self.config, self.run = config, run
        self.is_resuming = run.last.exists()
        self.init_from = None if self.is_resuming else config["init_from"]
        self.loads_late = may_add_layers(model)
        if not self.loads_late:
            self.load_initial_weights(partial(load_weights, model))

    def load_initial_weights(self, load: Callable[[Checkpoint, Path], None]) -> None:
        if self.init_from:
            source = Run.open(self.init_from)
            try:
                load(open_checkpoint(source, source.best), source.best)
            except Failure as error:
                raise UsageError(f"init_from: {error}") from error

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        data = typed_trainer(trainer).datamodule
        if self.is_resuming and is_sharded(trainer.strategy):
            restore_callbacks_early(trainer, open_checkpoint(self.run, self.run.last))
        if self.init_from and data:
            check_same_split(Run.open(self.init_from).config(), self.config, data)
        if self.loads_late:
            self.load_initial_weights(partial(load_on_all_ranks, trainer))
        if self.config["compile"]:
            # Compiling in place keeps the checkpoint's keys. The children are compiled as well,
            # because a step may call them directly and not through `forward`.
            for part in (module, *module.children()):
                if any(True for _ in part.parameters()):
                    part.compile()
        if trainer.is_global_zero:
            self.run.save_data_info(DataInfo.of(data))
            save_seen_samples(self.config, self.run, data)
            if isinstance(data, SplitData) and data.pool and not self.is_resuming:
                self.show_data(data)
            self.announce(trainer, module)

    def show_data(self, data: SplitData) -> None:
        """Prints how the data was read and split, and keeps all of it in data.txt."""
        lines, splits = data.describe(), data.describe_splits()
        write_text(self.run.data_report, "\n".join([*lines, *splits, ""]))
        if len(lines) > MAX_LINES_SHOWN:
            hidden = len(lines) - MAX_LINES_SHOWN // 2
            lines = [
                *lines[: MAX_LINES_SHOWN // 2],
                f"... and {hidden:,} more, all in the run's data.txt",
            ]
        is_later_job = self.run.event_folder() != self.run.path and self.run.path.name != "0"
        log.log(logging.DEBUG if is_later_job else logging.INFO, "%s", "\n".join([*lines, *splits]))

    def announce(self, trainer: Trainer, module: LightningModule) -> None:
        size = sum(each.numel() for each in module.parameters() if not is_lazy(each))
        ranks = f"{trainer.world_size} x " if trainer.world_size > 1 else ""
        line = f"{type(module).__name__}, {size:,} parameters, on {ranks}{module.device.type}"
        has_folder = self.run.config_file.exists()  # `check` has none.
        log.info("%s", f"{line}: {self.run.path}" if has_folder else line)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if "setup_seed" in self.config:
            seed_all(self.config["seed"])

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, index: int
    ) -> None:
        is_first_batch = trainer.world_size > 1 and index == trainer.current_epoch == 0
        if is_first_batch and is_same_on_all_shards(trainer, batch) and trainer.is_global_zero:
            log.warning(
                "All ranks got the same first batch, so more ranks add nothing. An IterableDataset "
                "must divide its samples itself, by `trainer.global_rank` and `trainer.world_size`."
            )
