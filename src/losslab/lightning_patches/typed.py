"""Typed access to the public attributes of a Trainer that Lightning does not declare."""

from typing import TypeVar, cast

from pytorch_lightning import Callback, LightningDataModule, Trainer

from losslab.curves.history import validates_by_step

T = TypeVar("T")


class TypedTrainer(Trainer):
    callbacks: list[Callback]
    datamodule: LightningDataModule | None
    log_every_n_steps: int


def typed_trainer(trainer: Trainer) -> TypedTrainer:
    return cast(TypedTrainer, trainer)


def callbacks_of(trainer: Trainer, kind: type[T]) -> list[T]:
    return [each for each in typed_trainer(trainer).callbacks if isinstance(each, kind)]


def is_by_step(trainer: Trainer) -> bool:
    """Whether validation follows `val_check_interval`, and not the end of each epoch."""
    if not hasattr(trainer, "val_check_interval"):  # Lightning leaves it unset for a duration.
        return True
    return validates_by_step(trainer.val_check_interval)
