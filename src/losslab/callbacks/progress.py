"""Progress on standard error: a bar on a terminal, and a line now and then in a pipe."""

import logging
import math
import sys
import time
from collections.abc import Iterable
from typing import Any

import rich.progress
from pytorch_lightning import LightningModule, Trainer
from rich.console import Console

from losslab.callbacks.history import HistoryReader
from losslab.callbacks.train_totals import LOSS, StepValues
from losslab.console import printable
from losslab.curves.history import Axis, Row, metrics_of
from losslab.curves.names import losses_among

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 10


class Bar:
    def __init__(self, total: float) -> None:
        self.total = total if 0 < total < math.inf else None
        self.display = rich.progress.Progress(
            rich.progress.BarColumn(20),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=2,
        )
        self.task = self.display.add_task("", total=self.total)
        self.last_line_at = time.monotonic()
        if sys.stderr.isatty():
            self.display.start()

    def update(self, done: int, text: str = "") -> None:
        self.display.update(self.task, completed=done, description=printable(text))
        if time.monotonic() - self.last_line_at > SECONDS_BETWEEN_LINES:
            self.last_line_at = time.monotonic()
            percent = f"{done / self.total:4.0%}  " if self.total else ""
            # On a terminal the bar shows this, and DEBUG sends the line to train.log alone.
            level = logging.DEBUG if sys.stderr.isatty() else logging.INFO
            log.log(level, "%s%s", percent, text)

    def close(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


def track(items: list[Any]) -> Iterable[Any]:
    """Yields the items, and shows how many are done."""
    bar = Bar(len(items))
    try:
        for done, item in enumerate(items):
            bar.update(done, f"{done} of {len(items)}")
            yield item
    finally:
        bar.close()


class Progress(HistoryReader):
    """Shows the progress of a fit, unless the user has configured one of Lightning's bars."""

    needs_every_step = False
    bar: Bar | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero and not trainer.progress_bar_callback:
            self.bar = Bar(trainer.estimated_stepping_batches)

    def on_steps_recorded(self, trainer: Trainer, steps: StepValues) -> None:
        if self.bar:
            row = self.history.rows[-1] if self.history.rows else {}
            names = [LOSS] if LOSS in steps else losses_among(steps)[:2]
            shown = {name: sum(v for _, v in steps[name]) / len(steps[name]) for name in names}
            shown |= {name: row[name] for name in ("val/loss", "val/acc") if name in row}
            now = {"epoch": trainer.current_epoch, "step": trainer.global_step}
            self.bar.update(trainer.global_step, describe(shown | now, self.history.axis))

    def on_row_recorded(self, trainer: Trainer, row: Row) -> None:
        log.debug("%s", describe(row, self.history.axis))

    def close(self, *args: Any, **kwargs: Any) -> None:
        if self.bar:
            self.bar.close()

    on_train_end = on_exception = close


def describe(row: Row, axis: Axis) -> str:
    values = (f"{name} {value:.4g}" for name, value in metrics_of(row).items())
    return "  ".join([f"{axis} {row[axis]}", *values])
