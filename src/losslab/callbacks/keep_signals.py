"""The callback that keeps our signal handlers in charge during a fit."""

import signal
from typing import Any

from pytorch_lightning import Callback, Trainer

from losslab.callbacks.checkpoints import Checkpoints
from losslab.errors import Requeue
from losslab.lightning_patches.typed import callbacks_of
from losslab.process import slurm
from losslab.process.signals import stop_if_signalled


class KeepSignals(Callback):
    """Removes Lightning's SIGTERM handler, which exits with status 0 and can hang several ranks.

    Once SLURM has warned that the job's time is nearly up, this also has the run saved and ended.
    """

    needs_every_step = False

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def restore_handler(self, *args: Any, **kwargs: Any) -> None:
        if signal.getsignal(signal.SIGTERM) is not self.handler:
            signal.signal(signal.SIGTERM, self.handler)

    on_validation_start = on_train_start = on_test_start = restore_handler

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        stop_if_signalled()
        if slurm.warned.is_set():
            for checkpoints in callbacks_of(trainer, Checkpoints):
                checkpoints.save_and_stop(Requeue())
