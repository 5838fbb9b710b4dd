"""The callback that draws loss.png."""

import time

from pytorch_lightning import LightningModule, Trainer

from losslab.callbacks.history import HistoryReader
from losslab.callbacks.train_totals import StepValues
from losslab.curves.chart import loss_figure
from losslab.curves.history import Row
from losslab.curves.style import save_figure

TIME_BUDGET = 0.02  # The fraction of the run's time that redrawing may take.
SECONDS_TO_FIRST_CHART = 30  # If there is no row by then, the loss of each step is drawn.


class LossChart(HistoryReader):
    """Keeps loss.png up to date, and draws it a last time when training ends or fails."""

    needs_every_step = False

    def __init__(self, title: str = "Loss") -> None:
        self.title = title
        self.next_drawing = self.began = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.next_drawing = self.began = time.monotonic()

    def on_steps_recorded(self, trainer: Trainer, steps: StepValues) -> None:
        if not self.history.rows and time.monotonic() > self.began + SECONDS_TO_FIRST_CHART:
            self.draw_if_due(trainer)

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        if not self.history.is_last(row):  # `on_fit_end` is about to draw.
            self.draw_if_due(trainer)

    def draw_if_due(self, trainer: Trainer) -> None:
        start = time.monotonic()
        if start >= self.next_drawing:
            self.draw(trainer)
            self.next_drawing = start + (time.monotonic() - start) / TIME_BUDGET

    def on_fit_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.draw(trainer)

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if self.began and trainer.state.fn == "fit":
            try:
                self.draw(trainer)
            except Exception as second:  # On a full disk, say, the first error is the one to raise.
                error.add_note(f"The chart could not be drawn: {second}")

    def draw(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            history = self.history
            figure = loss_figure(
                history.rows, self.title, history.monitor, history.step_losses, history.axis
            )
            save_figure(figure, history.run.chart)
