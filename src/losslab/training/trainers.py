"""From a config to the Trainer that fits, and to the one that tests."""

from collections.abc import Iterable, Sequence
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
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy, FSDPStrategy
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks import Board, Checkpoints, History, Schedule
from losslab.callbacks.keep_signals import KeepSignals
from losslab.config import Config
from losslab.config.settings import plugins_of
from losslab.curves.history import Monitor
from losslab.errors import UsageError, require
from losslab.process import slurm
from losslab.runs.folder import Run
from losslab.training.build import takes_scheduler
from losslab.training.make import make, target_of

NOT_RESUMABLE = {BatchSizeFinder: "the batch size that it found", ModelPruning: "its masks"}
TESTER_KEYS = {"_target_", "accelerator", "precision", "plugins", "inference_mode"}
TESTER_KEYS |= {"devices", "num_nodes", "strategy", "use_distributed_sampler"}
TESTER_KEYS |= {"limit_val_batches", "limit_test_batches"}
OWN_RANKS = "pytorch_lightning.plugins.environments.LightningEnvironment"


class NoProfiler(PassThroughProfiler):
    """Lightning's own "off" starts 70 generators a step, which is a tenth of a small model's."""

    nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self.nothing


def configured_callbacks(config: Config) -> dict[str, Callback]:
    nodes = (config.get("callbacks") or {}).items()
    return {name: make(f"callbacks.{name}", node, Callback) for name, node in nodes if node}


def build_callbacks(config: Config, resuming: bool) -> list[Callback]:
    monitor, minutes = Monitor(**config["monitor"]), config["checkpoint_minutes"]
    callbacks = [KeepSignals(), History(monitor), Board()]
    for name, callback in configured_callbacks(config).items():
        if resuming:
            for kind, lost in NOT_RESUMABLE.items():
                require(
                    not isinstance(callback, kind), f"callbacks.{name}: no checkpoint keeps {lost}"
                )
        # The checkpoint has the rate that was found, and a second search would discard it.
        if not (resuming and isinstance(callback, LearningRateFinder)):
            callbacks.append(callback)
    if (node := config.get("scheduler")) and not takes_scheduler(config):
        if node.get("_partial_"):  # a torch scheduler that waits for its optimizer
            options = {key: value for key, value in node.items() if not key.startswith("_")}
            callbacks.append(Schedule(node["_target_"], **instantiate(options, _convert_="all")))
        else:
            callbacks.append(make("scheduler", node, Callback))
    return [*callbacks, Checkpoints(minutes)]


def build_loggers(config: Config, run: Run) -> list[Logger]:
    provenance, loggers = run.result().get("provenance", {}), []
    for name, node in (config.get("logger") or {}).items():
        if node:
            offered = {"save_dir": str(run.path)}
            if target_of(f"logger.{name}", node) is WandbLogger:  # by its id, W&B continues a run
                offered |= {
                    "id": provenance.get("id"),
                    "name": provenance.get("label") or run.path.name,
                }
            loggers.append(make(f"logger.{name}", node, Logger, **offered))
    return loggers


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
    trainer = make_trainer(node, **ours)
    strategy = trainer.strategy
    in_shards = isinstance(strategy, FSDPStrategy) and strategy._state_dict_type != "full"
    require(
        not (in_shards or isinstance(strategy, DeepSpeedStrategy)),
        "trainer.strategy saves a folder of shards, and a run's checkpoint must be one file",
    )
    return trainer


def build_tester(
    config: Config,
    *callbacks: Callback,
    all_ranks: bool = False,
    loggers: Sequence[Logger] = (),
    **settings: Any,
) -> Trainer:
    """A Trainer that keeps no history. It is one process, unless the fit's ranks are still there."""
    node = {key: value for key, value in config["trainer"].items() if key in TESTER_KEYS}
    if not all_ranks:
        devices = node.get("devices")
        first = devices[:1] if isinstance(devices, list) else 1
        node |= {"devices": first, "num_nodes": 1, "strategy": "auto"}
    return make_trainer(
        node | settings,
        callbacks=[KeepSignals(), *callbacks],
        logger=loggers or DummyLogger(),  # a module may use `self.logger` in any stage
        enable_autolog_hparams=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )


def for_testing(callbacks: Iterable[Callback]) -> list[Callback]:
    """Those that take part in a test, but for the ones that `build_tester` has or rules out."""
    hooks = [name for name in vars(Callback) if name.startswith("on_test")]
    return [
        callback
        for callback in callbacks
        if any(is_overridden(hook, callback) for hook in hooks)
        and not isinstance(callback, BatchSizeFinder | KeepSignals | ProgressBar)
    ]


def make_trainer(node: Config, **ours: Any) -> Trainer:
    plugins = plugins_of(node)
    names_cluster = any(each["_target_"].endswith("Environment") for each in plugins)
    if slurm.has_one_task_a_node() and not names_cluster:
        # Lightning would take each task for a rank, and leave the node's other devices idle.
        node = node | {"plugins": [*plugins, {"_target_": OWN_RANKS}]}
    trainer = make("trainer", node, Trainer, profiler=NoProfiler(), **ours)
    if isinstance(strategy := trainer.strategy, DDPStrategy):
        # The ranks are running before the fit, so ddp_spawn and ddp_fork must not start more.
        strategy._start_method, strategy._launcher = "popen", None
        strategy._configure_launcher()
    return trainer


def check_trainer(config: Config) -> None:
    make_trainer(config["trainer"], logger=False, enable_checkpointing=False)
