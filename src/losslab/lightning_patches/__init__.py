"""Every private API of Lightning and torchmetrics that the core uses.

They serve three things that have no public route: a history of each logged value, a resume that is
exact, and an evaluation that counts each sample once. None changes what a module computes. They
are written for Lightning 2.6, which pyproject.toml pins.
"""

from pytorch_lightning import Trainer

from losslab.lightning_patches.evaluation import ShardingDataConnector
from losslab.lightning_patches.loops import EpochLoop, FitLoop, epoch_loop


def install_patches(trainer: Trainer) -> None:
    """Turns three of this Trainer's parts into our subclasses. Other Trainers are not affected.

    The objects change class in place, because the Trainer has given them their settings already.
    """
    if not isinstance(trainer.fit_loop, FitLoop):
        trainer._data_connector.__class__ = ShardingDataConnector
        trainer.fit_loop.__class__ = FitLoop
        trainer.fit_loop.epoch_loop.__class__ = EpochLoop
        epoch_loop(trainer).start_recording()
