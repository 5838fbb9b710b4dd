"""Public attributes that Lightning sets on a Trainer from outside, unseen by a type checker."""

from typing import cast

from pytorch_lightning import Callback, LightningDataModule, Trainer


class DeclaredTrainer(Trainer):
    callbacks: list[Callback]
    datamodule: LightningDataModule | None
    log_every_n_steps: int


def declared(trainer: Trainer) -> DeclaredTrainer:
    return cast(DeclaredTrainer, trainer)
