"""Writes the history to TensorBoard and to any other logger, and closes them at the end."""

import os
from pathlib import Path
from typing import Any

from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.api_pb2 import STATUS_FAILURE, STATUS_SUCCESS, STATUS_UNKNOWN
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch.utils.tensorboard.summary import hparams

from losslab.callbacks.history import HistoryReader
from losslab.callbacks.train_totals import StepValues
from losslab.config import RunConfig
from losslab.config.settings import settings_of
from losslab.curves.history import Axis, Row
from losslab.lightning_patches.fast_logging import FeedsLoggers
from losslab.lightning_patches.typed import typed_trainer
from losslab.runs.folder import Result, Run

# TensorBoard opens on the tags that sort first. Capitals sort first, so the losses get these copies.
FIRST_SCREEN = {"train/loss": "Loss/train", "val/loss": "Loss/validation"}
SESSION_ENDS = {"finished": STATUS_SUCCESS, "failed": STATUS_FAILURE, "diverged": STATUS_FAILURE}
LAYOUT = {
    "train and validation": {
        "loss": ["Multiline", ["^train/loss$", "^val/loss$"]],
        "accuracy": ["Multiline", ["^train/acc$", "^val/acc$"]],
    }
}


class TensorBoard(TensorBoardLogger):
    """A logger that writes into the run's folder, and gets its scalars from `LoggerWriter`."""

    def __init__(self, save_dir: str) -> None:
        super().__init__(save_dir, name="", version="", default_hp_metric=False, flush_secs=5)
        self.folder: Path | None = None
        self.trainer: Trainer | None = None

    @property
    def log_dir(self) -> str:
        self.folder = self.folder or Run(self.save_dir).event_folder()
        return str(self.folder)  # Lightning's own property would expand a $ in the path.

    @rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        # Values from `self.log` are dropped, as the history has them. They can be told from a
        # user's direct call, because Lightning adds "epoch" and keeps them in `logged_metrics`.
        logged = self.trainer.logged_metrics if self.trainer and "epoch" in metrics else {}
        if not (logged and metrics.keys() <= {"epoch", *logged}):
            super().log_metrics(metrics, step)

    def save(self) -> None:
        pass  # Lightning would write hparams.yaml, and config.yaml has all of that.


def attach_loggers(trainer: Trainer) -> None:
    """Tells each of our TensorBoard loggers which Trainer is using it."""
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoard):
            logger.trainer = trainer


class LoggerWriter(HistoryReader, FeedsLoggers):
    """Gives each row of the history to the loggers, and each step's values to TensorBoard too.

    A resumed run repeats the steps after its checkpoint, and TensorBoard would draw those twice.
    So a checkpoint holds the sizes of the event files, and a resume truncates them. TensorBoard's
    own `purge_step` cannot do that, because some tags count epochs and others count steps.
    """

    needs_every_step = False
    state_key = "Board"  # The name of its state in every checkpoint that has been released.

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.written: dict[str, int] = {}  # For each name, the last step that was written.
        self.writer: Any = None

    def state_dict(self) -> dict[str, Any]:
        if self.writer:
            self.history.read_logged_values()
            self.writer.flush()
            self.sizes = {path.name: path.stat().st_size for path in self.history.run.event_files()}
        return {"sizes": self.sizes, "written": self.written}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sizes, self.written = state_dict["sizes"], state_dict.get("written", {})
        if self.writer:  # We are resuming inside an epoch, whose first hooks have logged again.
            self.truncate_event_files()

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        attach_loggers(trainer)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoard) and trainer.is_global_zero:
                self.writer = logger.experiment
                self.truncate_event_files()
                if not self.sizes:
                    self.writer.add_custom_scalars(LAYOUT)

    def truncate_event_files(self) -> None:
        self.writer.close()  # It opens a new file on its next write.
        for path in self.history.run.event_files():
            # Deleting the file would freeze a TensorBoard that is reading it.
            os.truncate(path, min(self.sizes.get(path.name, 0), path.stat().st_size))

    def on_steps_recorded(self, trainer: Trainer, steps: StepValues) -> None:
        """Writes each name's first value in every `log_every_n_steps` steps, as `<name>_step`."""
        every = typed_trainer(trainer).log_every_n_steps
        for name, values in steps.items() if self.writer and every else ():
            for step, value in values:
                if step // every > self.written.get(name, -1) // every:
                    self.written[name] = step
                    self.writer.add_scalar(f"{name}_step", value, step)

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        copies = {FIRST_SCREEN[name]: row[name] for name in FIRST_SCREEN.keys() & row.keys()}
        for name, value in (copies | row).items():
            if self.writer and name != self.history.axis:
                self.writer.add_scalar(name, value, row[self.history.axis])
        for logger in trainer.loggers:
            if not isinstance(logger, TensorBoard):
                logger.log_metrics({k: v for k, v in row.items() if k != "step"}, int(row["step"]))


def close_loggers(
    loggers: list[Logger], run: Run, config: RunConfig, result: Result, axis: Axis
) -> None:
    """Gives the loggers the run's settings, best metrics, findings and figures, and closes them."""
    settings = {
        key: value if type(value) in (int, float) else str(value)
        for key, value in settings_of(config, result).items()
        if not key.endswith(("_target_", ".title"))
    }
    metrics = {k if k.startswith("test") else f"best/{k}": v for k, v in result["metrics"].items()}
    best_at = result["best_epoch" if axis == "epoch" else "best_step"] or 0
    for logger in loggers:
        if isinstance(logger, TensorBoard):
            experiment: Any = logger.experiment
            logger.log_metrics(metrics, best_at)
            lines = ["**{kind}**: {evidence}. {suggestion}".format(**f) for f in result["findings"]]
            experiment.add_text("findings", "\n\n".join(lines) or result["note"] or "none", best_at)
            # The first summary is left out: it would limit the HParams tab to one run's columns.
            _, start, end = hparams({"status": result["status"]} | settings, metrics)
            set_status(end, SESSION_ENDS.get(result["status"], STATUS_UNKNOWN))
            experiment.file_writer.add_summary(start)
            experiment.file_writer.add_summary(end)
            for path in sorted(run.path.glob("*.png")):
                experiment.file_writer.add_summary(image_summary(path), best_at)
        else:
            logger.log_hyperparams(settings)
            logger.log_metrics(metrics)
        logger.finalize("success" if result["status"] in ("finished", "pruned") else "failed")
        if isinstance(logger, WandbLogger):
            logger.experiment.finish()  # Otherwise a sweep's next job would join this W&B run.


def set_status(end: Any, status: int) -> None:
    """Corrects torch's closing HParams summary, which always says that the run succeeded."""
    plugin = end.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(plugin.content)
    content.session_end_info.status = status
    plugin.content = content.SerializeToString()


def image_summary(path: Path) -> Summary:
    """A summary that holds the PNG file itself. `add_image` would decode and compress it again."""
    with Image.open(path) as opened:
        size = {"width": opened.width, "height": opened.height}
    image = Summary.Image(encoded_image_string=path.read_bytes(), **size)
    return Summary(value=[Summary.Value(tag=path.stem, image=image)])
