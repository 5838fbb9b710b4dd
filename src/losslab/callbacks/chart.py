import time

from pytorch_lightning import LightningModule, Trainer

from losslab.callbacks.history import HistoryReader
from losslab.plots.curves import loss_figure
from losslab.plots.style import save_figure

SHARE_OF_TIME = 0.02


class LossChart(HistoryReader):
    """Keeps loss.png fresh, and draws it a last time when training ends or fails."""

    def __init__(self, title: str = "Loss") -> None:
        self.title = title

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.due = self.began = time.monotonic()

    def on_steps_recorded(self, trainer: Trainer, losses: dict[int, float]) -> None:
        long_first_epoch = not self.history.rows and time.monotonic() > self.began + 30
        if long_first_epoch:
            self.on_epoch_recorded(trainer)

    def on_epoch_recorded(self, trainer: Trainer) -> None:
        start = time.monotonic()
        if start >= self.due and self.history.epochs != trainer.max_epochs:
            self.draw(trainer)
            self.due = start + (time.monotonic() - start) / SHARE_OF_TIME

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.draw(trainer)

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if hasattr(self, "due") and trainer.state.fn == "fit":
            try:
                self.draw(trainer)
            except Exception as second:  # on a full disk, say: the first error is the one to raise
                error.add_note(f"The chart could not be drawn: {second}")

    def draw(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            history = self.history
            figure = loss_figure(history.rows, self.title, history.monitor, history.first_steps)
            save_figure(figure, history.run.chart)
