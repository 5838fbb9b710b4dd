"""An optional callback that seeds each epoch afresh."""

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from losslab.data.batches import seed_cpu


class Reseed(Callback):
    """Seeds each epoch from (seed, epoch, rank), so that ranks draw different numbers."""

    needs_every_step = False

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        entropy = [self.seed, trainer.current_epoch, trainer.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        seed_cpu(seed)
        torch.manual_seed(seed)  # This seeds the GPUs too.
