"""Gives the loggers the history's rows, and TensorBoard what is logged by step too."""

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
from losslab.callbacks.window import Steps
from losslab.config import Config
from losslab.config.settings import settings_of
from losslab.curves.history import Axis, Row
from losslab.lightning_patches.fast_logging import FeedsLoggers
from losslab.lightning_patches.typed import typed_trainer
from losslab.runs.folder import Run

# TensorBoard opens on the tags that sort first, and capitals do.
FIRST_SCREEN = {"train/loss": "Loss/train", "val/loss": "Loss/validation"}
SESSION_ENDS = {"finished": STATUS_SUCCESS, "failed": STATUS_FAILURE, "diverged": STATUS_FAILURE}
LAYOUT = {
    "train and validation": {
        "loss": ["Multiline", ["^train/loss$", "^val/loss$"]],
        "accuracy": ["Multiline", ["^train/acc$", "^val/acc$"]],
    }
}


class TensorBoard(TensorBoardLogger):
    """Writes into the run's folder itself, and leaves what the module logs to `Board`."""

    def __init__(self, save_dir: str) -> None:
        super().__init__(save_dir, name="", version="", default_hp_metric=False, flush_secs=5)
        self.folder: Path | None = None
        self.trainer: Trainer | None = None

    @property
    def log_dir(self) -> str:
        self.folder = self.folder or Run(self.save_dir).event_folder()
        return str(self.folder)  # as it is: Lightning would expand a $ in it

    @rank_zero_only
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        # Lightning adds "epoch" to what `self.log` is given. Other calls are the user's own.
        logged = self.trainer.logged_metrics if self.trainer and "epoch" in metrics else {}
        if not (logged and metrics.keys() <= {"epoch", *logged}):
            super().log_metrics(metrics, step)

    def save(self) -> None:
        pass  # config.yaml has what hparams.yaml would


def attach(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoard):
            logger.trainer = trainer


class Board(HistoryReader, FeedsLoggers):
    """A checkpoint holds the event files' sizes, and a resume cuts them back to those.

    TensorBoard's own `purge_step` cannot do that, as some tags count epochs and others steps.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.written: dict[str, int] = {}  # name -> the last step at which it was written
        self.writer: Any = None

    def state_dict(self) -> dict[str, Any]:
        if self.writer:
            self.history.read_queue()
            self.writer.flush()
            self.sizes = {path.name: path.stat().st_size for path in self.history.run.event_files()}
        return {"sizes": self.sizes, "written": self.written}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sizes, self.written = state_dict["sizes"], state_dict.get("written", {})
        if self.writer:  # inside an epoch, whose first hooks have just logged a second time
            self.cut_back()

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        attach(trainer)
        for logger in trainer.loggers:
            if isinstance(logger, TensorBoard) and trainer.is_global_zero:
                self.writer = logger.experiment
                self.cut_back()
                if not self.sizes:
                    self.writer.add_custom_scalars(LAYOUT)

    def cut_back(self) -> None:
        self.writer.close()  # it opens a new file on its next write
        for path in self.history.run.event_files():
            # Never deleted: a TensorBoard that is reading the file would freeze.
            os.truncate(path, min(self.sizes.get(path.name, 0), path.stat().st_size))

    def on_steps_recorded(self, trainer: Trainer, steps: Steps) -> None:
        """A name's first value in each `log_every_n_steps` steps, as `<name>_step`."""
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


def publish(loggers: list[Logger], run: Run, config: Config, result: Config, axis: Axis) -> None:
    """Give the loggers the settings and the best metrics, and close them."""
    settings = {
        key: value if type(value) in (int, float) else str(value)
        for key, value in settings_of(config, result).items()
        if not key.endswith(("_target_", ".title"))
    }
    metrics = {k if k.startswith("test") else f"best/{k}": v for k, v in result["metrics"].items()}
    place = result[f"best_{axis}"] or 0
    for logger in loggers:
        if isinstance(logger, TensorBoard):
            experiment: Any = logger.experiment
            logger.log_metrics(metrics, place)
            lines = ["**{kind}**: {evidence}. {suggestion}".format(**f) for f in result["findings"]]
            experiment.add_text("findings", "\n\n".join(lines) or result["note"] or "none", place)
            # With the first of these three, HPARAMS would take all its columns from one run.
            _, start, end = hparams({"status": result["status"]} | settings, metrics)
            set_status(end, SESSION_ENDS.get(result["status"], STATUS_UNKNOWN))
            experiment.file_writer.add_summary(start)
            experiment.file_writer.add_summary(end)
            for path in sorted(run.path.glob("*.png")):
                experiment.file_writer.add_summary(image_summary(path), place)
        else:
            logger.log_hyperparams(settings)
            logger.log_metrics(metrics)
        logger.finalize("success" if result["status"] in ("finished", "pruned") else "failed")
        if isinstance(logger, WandbLogger):
            logger.experiment.finish()  # or W&B would put a sweep's next job in the same run


def set_status(end: Any, status: int) -> None:
    """torch's closing summary always says that the run succeeded."""
    plugin = end.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(plugin.content)
    content.session_end_info.status = status
    plugin.content = content.SerializeToString()


def image_summary(path: Path) -> Summary:
    """The file as it is. `add_image` takes pixels, and would compress them again."""
    with Image.open(path) as opened:
        size = {"width": opened.width, "height": opened.height}
    image = Summary.Image(encoded_image_string=path.read_bytes(), **size)
    return Summary(value=[Summary.Value(tag=path.stem, image=image)])
