import random

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything


def seed_all(seed: int) -> None:
    seed_everything(seed, verbose=False)


class Reseed(Callback):
    """Seeds each epoch from (seed, epoch, rank), so that a resumed run needs no random state."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.is_first = True

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        entropy = [self.seed, trainer.current_epoch, trainer.global_rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        # `torch.manual_seed` records a stack trace for each kind of absent GPU, 1 ms in all.
        (torch.default_generator if module.device.type == "cpu" else torch).manual_seed(seed)
        # Lightning starts later epochs' loaders after this hook, but the first one long before,
        # with another random state and, on resume, the wrong epoch. So start that one again.
        if self.is_first and (fetcher := trainer.fit_loop._data_fetcher):
            iter(fetcher)
        self.is_first = False
