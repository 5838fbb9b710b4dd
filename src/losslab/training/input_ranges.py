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
from losslab.lightning_patches.typed import typed_trainer
from losslab.runs.folder import Run, read

ROWS = 20_000
EXACTLY = 1e-3  # natural data is never this near to a mean of 0 and a deviation of 1
MARGIN = 0.25  # of a column's range, beyond which a value is unlike training's
ENOUGH_ROWS = 30  # to judge a mean and a deviation
FAR = 2  # training's deviations between the two means
WIDE = 3  # times training's deviation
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
        if not (trainer.is_global_zero and DataInfo.of(typed_trainer(trainer).datamodule).columns):
            self.wanted = False

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any
    ) -> None:
        if self.wanted and isinstance(batch, list | tuple) and isinstance(batch[0], Tensor):
            x = batch[0].detach().to("cpu", copy=True).double()
            self.inputs.append(x.reshape(len(x), -1))
            self.rows += len(x)
            if self.rows >= ROWS:
                self.save(trainer, module)

    def save(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (self.wanted and self.inputs):
            return
        x = torch.cat(self.inputs)
        std = x.std(0, correction=0)
        stats = {"low": x.amin(0), "high": x.amax(0), "mean": x.mean(0), "std": std}
        record: dict[str, Any] = {name: each.nan_to_num().tolist() for name, each in stats.items()}
        record |= {"transformed": transforms_inputs(trainer, pl_module), "rows": len(x)}
        write_text(self.run.ranges_file, json.dumps(record) + "\n")
        self.wanted, self.inputs = False, []

    on_train_epoch_end = save


def transforms_inputs(trainer: Trainer, module: LightningModule) -> bool:
    owners = (module, typed_trainer(trainer).datamodule)
    if any(is_overridden(hook, owner) for hook in HOOKS for owner in owners):
        return True
    samples = samples_of(trainer.train_dataloader)
    return samples is not None and samples.transform is not unchanged


def check_like_training(run: Run, columns: list[str], x: Tensor) -> None:
    if not run.ranges_file.exists():
        return
    if reason := reason_to_doubt(read(run.ranges_file, json.loads), columns, x):
        raise UsageError(
            f"predict cannot know that these rows are in the form that the model takes: {reason}. "
            "Give the DataModule `to_input(x)`, which prepares raw rows, or returns them as they are"
        )


def reason_to_doubt(record: dict[str, Any], columns: list[str], x: Tensor) -> str | None:
    low, high, mean, std = (torch.tensor(record[key]) for key in ("low", "high", "mean", "std"))
    if record["transformed"] or len(low) != len(columns):
        return "training changed its inputs on their way to the model"
    # 1 / rows allows for a deviation that was computed with n - 1.
    is_standard = (mean.abs() < EXACTLY) & ((std - 1).abs() < EXACTLY + 1 / record["rows"])
    if is_standard.any():
        return "training's inputs were standardised"

    def outside(margin: Tensor) -> Tensor:
        return (x < low - margin) | (x > high + margin)

    mostly_outside = outside(MARGIN * (high - low)).double().mean(0) > 0.5
    unlike = mostly_outside | outside(high - low).any(0)
    if len(x) >= ENOUGH_ROWS:
        unlike |= ((x.mean(0) - mean).abs() > FAR * std) | (x.std(0) > WIDE * std)
    if not unlike.any():
        return None
    at = int(unlike.nonzero()[0])
    then = f"{low[at]:.3g} to {high[at]:.3g}"
    now = f"{x[:, at].min():.3g} to {x[:, at].max():.3g}"
    return f"{columns[at]} ran from {then} in training, and here from {now}"
