"""For a table whose DataModule has no `to_input`: did the model get its rows as they were?

Nothing declares it, so training notes what the inputs looked like, and `predict` compares.
"""

import json
from typing import Any

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor

from losslab.data.batches import samples_of, unchanged
from losslab.data.info import DataInfo, Preprocesses
from losslab.errors import UsageError
from losslab.files.atomic import write_text
from losslab.loop.declared import declared
from losslab.runs.folder import Run, read

ROWS = 20_000
EXACTLY = 1e-3  # natural data is never this near to a mean of 0 and a deviation of 1
MARGIN = 0.25  # of a column's range, beyond which a value is unlike training's
ENOUGH_ROWS, FAR, WIDE = 30, 2, 3  # to judge a mean, in deviations, and a deviation, as a factor
HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


class InputRanges(Callback):
    def __init__(self, run: Run) -> None:
        self.run, self.rows = run, 0
        self.inputs: list[Tensor] = []
        self.wanted = not run.ranges_file.exists()

    @staticmethod
    def are_needed(data: LightningDataModule) -> bool:
        return not isinstance(data, Preprocesses)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.wanted &= trainer.is_global_zero and bool(
            DataInfo.of(declared(trainer).datamodule).columns
        )

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any
    ) -> None:
        if self.wanted and isinstance(batch, list | tuple) and isinstance(batch[0], Tensor):
            self.inputs.append(
                batch[0].detach().to("cpu", copy=True).double().reshape(len(batch[0]), -1)
            )
            self.rows += len(batch[0])
            if self.rows >= ROWS:
                self.save(trainer, module)

    def save(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.wanted and self.inputs:
            x, samples = torch.cat(self.inputs), samples_of(trainer.train_dataloader)
            owners = (pl_module, declared(trainer).datamodule)
            changed = any(is_overridden(hook, owner) for hook in HOOKS for owner in owners)
            stats = {
                "low": x.amin(0),
                "high": x.amax(0),
                "mean": x.mean(0),
                "std": x.std(0, correction=0),
            }
            record: dict[str, Any] = {
                name: value.nan_to_num().tolist() for name, value in stats.items()
            }
            record["transformed"] = changed or (
                samples is not None and samples.transform is not unchanged
            )
            write_text(self.run.ranges_file, json.dumps(record | {"rows": len(x)}) + "\n")
            self.wanted, self.inputs = False, []

    on_train_epoch_end = save


def check_like_training(run: Run, columns: list[str], x: Tensor) -> None:
    if not run.ranges_file.exists():
        return
    record = read(run.ranges_file, json.loads)
    low, high, mean, std = (torch.tensor(record[key]) for key in ("low", "high", "mean", "std"))
    reason = None
    if record["transformed"] or len(low) != len(columns):
        reason = "training changed its inputs on their way to the model"
    elif ((mean.abs() < EXACTLY) & ((std - 1).abs() < EXACTLY + 1 / record["rows"])).any():
        reason = "training's inputs were standardised"
    else:
        margin = MARGIN * (high - low)
        unlike = ((x < low - margin) | (x > high + margin)).double().mean(0) > 0.5
        unlike |= ((x < 2 * low - high) | (x > 2 * high - low)).any(0)  # a whole range away
        if len(x) >= ENOUGH_ROWS:
            unlike |= ((x.mean(0) - mean).abs() > FAR * std) | (x.std(0) > WIDE * std)
        for at in unlike.nonzero()[:1, 0].tolist():
            ours, theirs = (
                f"{low[at]:.3g} to {high[at]:.3g}",
                f"{x[:, at].min():.3g} to {x[:, at].max():.3g}",
            )
            reason = f"{columns[at]} ran from {ours} in training, and here from {theirs}"
    if reason:
        raise UsageError(
            f"predict cannot know that these rows are in the form that the model takes: {reason}. "
            "Give the DataModule `to_input(x)`, which prepares raw rows, or returns them as they are"
        )
