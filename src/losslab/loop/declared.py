"""Public attributes that Lightning sets on a Trainer from outside, unseen by a type checker."""

from typing import TypeVar, cast

from pytorch_lightning import Callback, LightningDataModule, Trainer

T = TypeVar("T")


class DeclaredTrainer(Trainer):
    callbacks: list[Callback]
    datamodule: LightningDataModule | None
    log_every_n_steps: int


def declared(trainer: Trainer) -> DeclaredTrainer:
    return cast(DeclaredTrainer, trainer)


def callbacks_of(trainer: Trainer, kind: type[T]) -> list[T]:
    return [callback for callback in declared(trainer).callbacks if isinstance(callback, kind)]
