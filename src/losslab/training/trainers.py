"""Builds the Trainer that fits, with its callbacks and loggers, and the one that tests."""

import logging
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from hydra.utils import instantiate
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.accelerators import CUDAAccelerator, MPSAccelerator
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    LearningRateFinder,
    ModelPruning,
    ProgressBar,
)
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks import Checkpoints, History, LoggerWriter, Schedule
from losslab.callbacks.keep_signals import KeepSignals
from losslab.config import Node, RunConfig
from losslab.config.settings import plugins_of
from losslab.curves.history import Monitor
from losslab.errors import UsageError, require
from losslab.lightning_patches.sharded import saves_folders
from losslab.process import slurm
from losslab.runs.folder import Run
from losslab.training.build import model_takes_scheduler
from losslab.training.make import make, target_of

log = logging.getLogger(__name__)
# Callbacks that cannot be resumed, each with what no checkpoint keeps.
NOT_RESUMABLE = {BatchSizeFinder: "the batch size that it found", ModelPruning: "its masks"}
# The settings of the `trainer` node that also apply to a test.
TESTER_KEYS = {"_target_", "accelerator", "precision", "plugins", "inference_mode"}
TESTER_KEYS |= {"devices", "num_nodes", "strategy", "use_distributed_sampler"}
TESTER_KEYS |= {"limit_val_batches", "limit_test_batches"}
PLAIN_ENVIRONMENT = "pytorch_lightning.plugins.environments.LightningEnvironment"
ONE_DEVICE = {"devices": 1, "num_nodes": 1, "strategy": "auto"}


class NoProfiler(PassThroughProfiler):
    """A profiler that does nothing. Lightning's own takes a tenth of a small model's step."""

    nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self.nothing


def configured_callbacks(config: RunConfig) -> dict[str, Callback]:
    nodes = (config.get("callbacks") or {}).items()
    return {name: make(f"callbacks.{name}", node, Callback) for name, node in nodes if node}


def build_callbacks(config: RunConfig, resuming: bool) -> list[Callback]:
    """The callbacks that every run has, those of the config, and the learning-rate schedule."""
    monitor, minutes = Monitor(**config["monitor"]), config["checkpoint_minutes"]
    callbacks = [KeepSignals(), History(monitor), LoggerWriter()]
    for name, callback in configured_callbacks(config).items():
        if resuming:
            for kind, lost in NOT_RESUMABLE.items():
                require(
                    not isinstance(callback, kind), f"callbacks.{name}: no checkpoint keeps {lost}"
                )
        # The checkpoint has the learning rate that was found, and a second search would discard it.
        if not (resuming and isinstance(callback, LearningRateFinder)):
            callbacks.append(callback)
    if (node := config.get("scheduler")) and not model_takes_scheduler(config):
        if node.get("_partial_"):  # It is one of torch's schedulers, without its optimizer.
            options = {key: value for key, value in node.items() if not key.startswith("_")}
            callbacks.append(Schedule(node["_target_"], **instantiate(options, _convert_="all")))
        else:
            callbacks.append(make("scheduler", node, Callback))
    return [*callbacks, Checkpoints(minutes)]


def build_loggers(config: RunConfig, run: Run) -> list[Logger]:
    provenance, loggers = run.result().get("provenance", {}), []
    for name, node in (config.get("logger") or {}).items():
        if node:
            offered: dict[str, Any] = {"save_dir": str(run.path)}
            if target_of(f"logger.{name}", node) is WandbLogger:  # The id lets W&B continue a run.
                offered |= {
                    "id": provenance.get("id"),
                    "name": provenance.get("label") or run.path.name,
                }
            loggers.append(make(f"logger.{name}", node, Logger, **offered))
    return loggers


def build_trainer(config: RunConfig, run: Run, first: Sequence[Callback] = ()) -> Trainer:
    callbacks = [*first, *build_callbacks(config, resuming=run.last.exists())]
    ours = {
        "callbacks": callbacks,
        "logger": build_loggers(config, run),
        "default_root_dir": run.path,
        "enable_checkpointing": True,
    }
    node = dict(config["trainer"])
    for key in ours.keys() & node.keys():
        raise UsageError(f"trainer.{key} cannot be set; see the callbacks and logger groups")
    node.setdefault("enable_autolog_hparams", False)  # The config is logged instead.
    node.setdefault("enable_model_summary", False)
    node.setdefault("enable_progress_bar", any(isinstance(c, ProgressBar) for c in callbacks))
    trainer = make_trainer(node, **ours)
    require(
        not saves_folders(trainer.strategy),
        "trainer.strategy saves a folder of shards, and a run's checkpoint must be one file",
    )
    return trainer


def build_tester(
    config: RunConfig,
    callbacks: Sequence[Callback] = (),
    all_ranks: bool = False,
    loggers: Sequence[Logger] = (),
    **settings: Any,
) -> Trainer:
    """A Trainer that saves nothing. It uses one process, or with `all_ranks` those of a finished fit."""
    node = {key: value for key, value in config["trainer"].items() if key in TESTER_KEYS}
    if not all_ranks:
        devices = node.get("devices")
        first = devices[:1] if isinstance(devices, list) else 1
        node |= ONE_DEVICE | {"devices": first}
    return make_trainer(
        node | settings,
        callbacks=[KeepSignals(), *callbacks],
        logger=loggers or DummyLogger(),  # A module may use `self.logger` in any stage.
        enable_autolog_hparams=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )


def callbacks_for_testing(callbacks: Iterable[Callback]) -> list[Callback]:
    """The callbacks that have a test hook, except those that make no sense in a second Trainer."""
    hooks = [name for name in vars(Callback) if name.startswith("on_test")]
    return [
        callback
        for callback in callbacks
        if any(is_overridden(hook, callback) for hook in hooks)
        and not isinstance(callback, BatchSizeFinder | KeepSignals | ProgressBar)
    ]


def count_gpus() -> dict[str, int]:
    """How many GPUs this machine has, for each value of `trainer.accelerator` that means a GPU."""
    cuda, mps = CUDAAccelerator.auto_device_count(), int(MPSAccelerator.is_available())
    return {"cuda": cuda, "mps": mps, "gpu": cuda or mps}


def for_this_machine(config: RunConfig, run: Run, overridden: Container[str] = ()) -> RunConfig:
    """A saved run's config, on one device if the GPUs that it was trained on are not here."""
    node, gpus = config["trainer"], count_gpus()
    accelerator, devices = node.get("accelerator"), node.get("devices")
    # The config may only say `auto`, so the result is asked which device that was.
    trained_on = run.result().get("provenance", {}).get("device") or accelerator
    if trained_on not in gpus:
        return config
    needed = max(devices) + 1 if isinstance(devices, list) else devices
    wanted: Node = {}
    if accelerator == "cpu" or not gpus[trained_on]:
        wanted = ONE_DEVICE | {"accelerator": "auto" if accelerator == "auto" else "cpu"}
        if "16" in str(node.get("precision")):  # Most CPUs are very slow in 16 bits.
            wanted["precision"] = "32-true"
    elif isinstance(needed, int) and needed > gpus[trained_on]:
        wanted = ONE_DEVICE
    changes = {
        key: value
        for key, value in wanted.items()
        if node.get(key, value) != value and f"trainer.{key}" not in overridden
    }
    if changes:
        settings = " ".join(f"{key}={value}" for key, value in changes.items())
        log.info("Without the run's GPUs, using %s", settings)
    return config | {"trainer": node | changes}


def make_trainer(node: Node, **ours: Any) -> Trainer:
    plugins = plugins_of(node)
    names_cluster = any(each["_target_"].endswith("Environment") for each in plugins)
    if slurm.has_one_task_per_node() and not names_cluster:
        # Lightning would take each task for a rank, and leave the node's other devices idle.
        node = node | {"plugins": [*plugins, {"_target_": PLAIN_ENVIRONMENT}]}
    # Our ranks are running before the fit begins, so the strategy must not start any more.
    strategy = node.get("strategy")
    if isinstance(strategy, str):
        node = node | {"strategy": re.sub("^ddp_(spawn|fork|notebook)", "ddp", strategy)}
    elif isinstance(strategy, dict) and "start_method" in strategy:
        node = node | {"strategy": strategy | {"start_method": "popen"}}
    return make("trainer", node, Trainer, profiler=NoProfiler(), **ours)
