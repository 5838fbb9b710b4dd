"""Corrections that Lightning's own callbacks need across a resume and at the end of a run."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, StochasticWeightAveraging, Timer

from losslab.curves.history import Row
from losslab.lightning_patches.typed import callbacks_of
from losslab.runs.folder import Run


def states_for_resume(trainer: Trainer, saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's callback states, corrected for the run that is about to load them."""
    states = dict(saved)
    for timer in callbacks_of(trainer, Timer):  # Each resume has the whole `max_time` again.
        states.pop(timer.state_key, None)
    for callback in callbacks_of(trainer, ModelCheckpoint):
        # It would forget its best files if its folder has moved, or is only spelt another way.
        if (state := states.get(callback.state_key)) and callback.dirpath and state["dirpath"]:
            states[callback.state_key] = moved(state, state["dirpath"], str(callback.dirpath))
    return states


def moved(value: Any, old: str, new: str) -> Any:
    """`value` with each path under the folder `old` moved to `new`, in dictionary keys too."""
    if isinstance(value, dict):
        return {moved(key, old, new): moved(each, old, new) for key, each in value.items()}
    is_inside = isinstance(value, str) and Path(value).is_relative_to(old)
    return new + value.removeprefix(old) if is_inside else value


def protect_our_checkpoints(trainer: Trainer, run: Run) -> None:
    """Sends a ModelCheckpoint that would overwrite best.ckpt or last.ckpt to a subfolder."""
    for callback in callbacks_of(trainer, ModelCheckpoint):
        clashes = callback.save_last or callback.filename in (run.best.stem, run.last.stem)
        if clashes and Path(callback.dirpath or "").resolve() == run.last.parent.resolve():
            callback.dirpath = str(run.last.parent / "lightning")


def stopped_early(trainer: Trainer) -> bool:
    return any(each.stopping_reason.value for each in trainer.early_stopping_callbacks)


def step_plateau_schedulers(trainer: Trainer, row: Row) -> None:
    """Makes up, on a resume, for the step that Lightning takes after an epoch's checkpoint."""
    logged = row | dict(trainer.callback_metrics)
    for config in trainer.lr_scheduler_configs:
        is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if config.reduce_on_plateau and is_due and config.monitor in logged:
            trainer.lightning_module.lr_scheduler_step(config.scheduler, logged[config.monitor])


def swa_average(trainer: Trainer) -> dict[str, Any] | None:
    """The weights that stochastic weight averaging (SWA) ended with, or None if it did not finish.

    The callback applies them after the last checkpoint, so no checkpoint would hold them.
    """
    module = trainer.lightning_module
    for swa in callbacks_of(trainer, StochasticWeightAveraging):
        state = swa.state_dict()
        stopped_too_soon = trainer.max_epochs != -1 and trainer.current_epoch <= swa.swa_end
        if state["latest_update_epoch"] < 0 or stopped_too_soon:
            continue
        if swa.pl_module_contains_batch_norm(module) and trainer.max_epochs != -1:
            # SWA has added an epoch, in which it applied the average and measured batch statistics.
            return module.state_dict() if trainer.current_epoch > swa.swa_end + 1 else None
        names = dict(module.named_parameters(remove_duplicate=False))
        return module.state_dict() | {name: state["average_model_state"][name] for name in names}
    return None
