import time

from pytorch_lightning import LightningModule, Trainer

from losslab.callbacks.history import HistoryReader
from losslab.callbacks.window import Steps
from losslab.curves.chart import loss_figure
from losslab.curves.history import Row
from losslab.curves.style import save_figure

SHARE_OF_TIME = 0.02
FIRST_DRAWING = 30  # seconds, if there is no row by then


class LossChart(HistoryReader):
    """Keeps loss.png fresh, and draws it a last time when training ends or fails."""

    def __init__(self, title: str = "Loss") -> None:
        self.title = title
        self.due = self.began = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.due = self.began = time.monotonic()

    def on_steps_recorded(self, trainer: Trainer, steps: Steps) -> None:
        if not self.history.rows and time.monotonic() > self.began + FIRST_DRAWING:
            self.redraw(trainer)

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        if not self.history.is_last(row):  # `on_fit_end` is about to draw
            self.redraw(trainer)

    def redraw(self, trainer: Trainer) -> None:
        start = time.monotonic()
        if start >= self.due:
            self.draw(trainer)
            self.due = start + (time.monotonic() - start) / SHARE_OF_TIME

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.draw(trainer)

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if self.began and trainer.state.fn == "fit":
            try:
                self.draw(trainer)
            except Exception as second:  # on a full disk, say: the first error is the one to raise
                error.add_note(f"The chart could not be drawn: {second}")

    def draw(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            history = self.history
            figure = loss_figure(
                history.rows, self.title, history.monitor, history.first_steps, history.axis
            )
            save_figure(figure, history.run.chart)
