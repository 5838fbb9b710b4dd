"""From a config to the Trainer that fits, and to the one that tests."""

from contextlib import nullcontext
from typing import Any

from hydra.utils import instantiate
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    LearningRateFinder,
    ModelPruning,
    ProgressBar,
)
from pytorch_lightning.loggers import Logger
from pytorch_lightning.profilers import PassThroughProfiler

from losslab.analysis.history import Monitor
from losslab.callbacks import Board, Checkpoints, History, Schedule
from losslab.config import Config
from losslab.engine.build import takes_scheduler
from losslab.engine.keep_signals import KeepSignals
from losslab.engine.launch import WholeValidationDDP
from losslab.engine.make import make
from losslab.errors import UsageError, require
from losslab.runs.folder import Run

NOT_RESUMABLE = {BatchSizeFinder: "the batch size that it found", ModelPruning: "its masks"}


class NoProfiler(PassThroughProfiler):
    """Lightning's own "off" starts 70 generators a step, which is a tenth of a small model's."""

    nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self.nothing


def build_callbacks(config: Config, resuming: bool) -> list[Callback]:
    monitor, minutes = Monitor(**config["monitor"]), config["checkpoint_minutes"]
    callbacks = [KeepSignals(), History(monitor), Board()]
    for name, node in (config.get("callbacks") or {}).items():
        callback = node and make(f"callbacks.{name}", node, Callback)
        if resuming:
            for kind, lost in NOT_RESUMABLE.items():
                require(
                    not isinstance(callback, kind), f"callbacks.{name}: no checkpoint keeps {lost}"
                )
        # The checkpoint has the rate that was found, and a second search would discard it.
        if callback and not (resuming and isinstance(callback, LearningRateFinder)):
            callbacks.append(callback)
    if (node := config.get("scheduler")) and not takes_scheduler(config):
        if node.get("_partial_"):  # a torch scheduler that waits for its optimizer
            options = {key: value for key, value in node.items() if not key.startswith("_")}
            callbacks.append(Schedule(node["_target_"], **instantiate(options, _convert_="all")))
        else:
            callbacks.append(make("scheduler", node, Callback))
    return [*callbacks, Checkpoints(minutes)]


def build_loggers(config: Config, run: Run) -> list[Logger]:
    return [
        make(f"logger.{name}", node, Logger, save_dir=str(run.path))
        for name, node in (config.get("logger") or {}).items()
        if node
    ]


def build_trainer(config: Config, run: Run, *more: Callback) -> Trainer:
    callbacks = [*more, *build_callbacks(config, resuming=run.last.exists())]
    ours = {
        "callbacks": callbacks,
        "logger": build_loggers(config, run),
        "default_root_dir": run.path,
        "enable_checkpointing": True,
    }
    node = dict(config["trainer"])
    for key in ours.keys() & node.keys():
        raise UsageError(f"trainer.{key} cannot be set; see the callbacks and logger groups")
    node.setdefault("enable_autolog_hparams", False)  # the config is logged instead
    node.setdefault("enable_model_summary", False)
    node.setdefault("enable_progress_bar", any(isinstance(c, ProgressBar) for c in callbacks))
    strategy = node.pop("strategy", "auto")
    known = ("auto", "ddp", "ddp_find_unused_parameters_true")
    require(strategy in known, f"trainer.strategy must be one of {', '.join(known)}")
    ours["profiler"] = NoProfiler()
    trainer = make("trainer", node, Trainer, **ours | {"callbacks": list(callbacks)})
    if trainer.world_size > 1:  # known only now, as `devices` may be "auto"
        ddp = WholeValidationDDP(find_unused_parameters=strategy == known[-1])
        trainer = make("trainer", node, Trainer, strategy=ddp, **ours)
    return trainer


def build_tester(config: Config, *callbacks: Callback, **settings: Any) -> Trainer:
    """One process that writes nothing: each sample counts once, however the run was trained."""
    kept: tuple[str, ...] = ("_target_", "accelerator", "precision", "plugins", "inference_mode")
    kept += ("limit_val_batches", "limit_test_batches")
    node = {key: value for key, value in config["trainer"].items() if key in kept}
    devices = config["trainer"].get("devices")
    return make(
        "trainer",
        node | {"devices": devices[:1] if isinstance(devices, list) else 1} | settings,
        callbacks=[KeepSignals(), *callbacks],
        logger=False,
        profiler=NoProfiler(),
        enable_checkpointing=False,
        enable_progress_bar=False,
    )


def check_trainer(config: Config) -> None:
    make("trainer", config["trainer"], logger=False, enable_checkpointing=False)
