"""Lightning callbacks. They write under `trainer.default_root_dir`, and need no Hydra."""

from losslab.callbacks.chart import LossChart
from losslab.callbacks.checkpoints import Checkpoints
from losslab.callbacks.history import History
from losslab.callbacks.loggers import LoggerWriter, TensorBoard
from losslab.callbacks.progress import Progress
from losslab.callbacks.reseed import Reseed
from losslab.callbacks.schedules import Plateau, Schedule, StepDecay

__all__ = [
    "Checkpoints",
    "History",
    "LoggerWriter",
    "LossChart",
    "Plateau",
    "Progress",
    "Reseed",
    "Schedule",
    "StepDecay",
    "TensorBoard",
]
