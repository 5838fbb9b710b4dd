"""Public attributes that Lightning sets on a Trainer from outside, unseen by a type checker."""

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
    return [callback for callback in typed_trainer(trainer).callbacks if isinstance(callback, kind)]


def is_by_step(trainer: Trainer) -> bool:
    """An interval that is a duration leaves the attribute unset."""
    return not hasattr(trainer, "val_check_interval") or validates_by_step(
        trainer.val_check_interval
    )
