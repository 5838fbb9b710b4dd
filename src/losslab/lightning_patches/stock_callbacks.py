"""What Lightning's own callbacks need if they are to be right across a resume and at the end."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, StochasticWeightAveraging, Timer

from losslab.curves.history import Row
from losslab.lightning_patches.typed import callbacks_of
from losslab.runs.folder import Run


def mend_states(trainer: Trainer, states: dict[str, Any]) -> None:
    """Before the callbacks load them."""
    for timer in callbacks_of(trainer, Timer):  # each resume has the whole `max_time` again
        states.pop(timer.state_key, None)
    for keeper in callbacks_of(trainer, ModelCheckpoint):
        # It forgets its best files if its folder has moved, or is only spelt another way.
        if (state := states.get(keeper.state_key)) and keeper.dirpath and state["dirpath"]:
            states[keeper.state_key] = moved(state, state["dirpath"], str(keeper.dirpath))


def moved(value: Any, old: str, new: str) -> Any:
    """With each path in the folder `old`, as a key too, changed to one in `new`."""
    if isinstance(value, dict):
        return {moved(key, old, new): moved(each, old, new) for key, each in value.items()}
    inside = isinstance(value, str) and Path(value).is_relative_to(old)
    return new + value.removeprefix(old) if inside else value


def keep_clear_of(trainer: Trainer, run: Run) -> None:
    """A ModelCheckpoint that would write our best.ckpt or last.ckpt gets a folder below."""
    for keeper in callbacks_of(trainer, ModelCheckpoint):
        clashes = keeper.save_last or keeper.filename in (run.best.stem, run.last.stem)
        if clashes and Path(keeper.dirpath or "").resolve() == run.last.parent.resolve():
            keeper.dirpath = str(run.last.parent / "lightning")


def stopped_early(trainer: Trainer) -> bool:
    return any(stopper.stopping_reason.value for stopper in trainer.early_stopping_callbacks)


def finish_epoch(trainer: Trainer, row: Row) -> None:
    """Lightning steps a module's own plateau scheduler after the checkpoint: make that up."""
    logged = row | dict(trainer.callback_metrics)
    for config in trainer.lr_scheduler_configs:
        due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if config.reduce_on_plateau and due and config.monitor in logged:
            trainer.lightning_module.lr_scheduler_step(config.scheduler, logged[config.monitor])


def swa_average(trainer: Trainer) -> dict[str, Any] | None:
    """The averaged weights, if SWA has run its course. It applies them after the last save."""
    module = trainer.lightning_module
    for swa in callbacks_of(trainer, StochasticWeightAveraging):
        state = swa.state_dict()
        if state["latest_update_epoch"] < 0:
            continue
        if trainer.max_epochs != -1 and trainer.current_epoch <= swa.swa_end:
            continue  # stopped early, and then SWA keeps the plain weights too
        if swa.pl_module_contains_batch_norm(module) and trainer.max_epochs != -1:
            # One more epoch has applied the average, and measured its statistics.
            return module.state_dict() if trainer.current_epoch > swa.swa_end + 1 else None
        names = dict(module.named_parameters(remove_duplicate=False))
        return module.state_dict() | {name: state["average_model_state"][name] for name in names}
    return None
