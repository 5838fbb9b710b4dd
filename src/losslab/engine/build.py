"""From a config to the objects that Lightning runs. Every verb builds them here."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from hydra.utils import get_object, instantiate
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from losslab.analysis.history import Monitor
from losslab.callbacks import Board, Checkpoints, History, Reseed
from losslab.callbacks.reseed import seed_all
from losslab.config.settings import check_arguments
from losslab.engine.keep_signals import KeepSignals
from losslab.engine.launch import WholeValidationDDP
from losslab.engine.profiler import NoProfiler
from losslab.errors import Failure, UsageError, missing_extra, require
from losslab.runs.folder import Config, Run

# What a DataModule may tell about itself. The run keeps it, so `predict` needs no training data.
FACTS = ("input_shape", "classes", "columns", "fingerprint")


def target_of(section: str, node: Config) -> Callable[..., Any]:
    require(isinstance(node, dict) and "_target_" in node, f"{section}._target_ is missing")
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        reason = error.__cause__ or error
        raise UsageError(
            f"{section}._target_: cannot import {node['_target_']}: {reason}"
        ) from error


def make(section: str, node: Config, **offered: Any) -> Any:
    """Build a config node, with those of `offered` that its constructor names and it lacks.

    Hydra builds only nested objects: at the top it would also build the optimizer's plain config.
    """
    target = target_of(section, node)
    takes = inspect.signature(target).parameters
    given = {name: value for name, value in node.items() if not name.startswith("_")}
    check_arguments(section, target, given)
    offered = {k: v for k, v in offered.items() if k in takes and given.get(k) is None}
    nested = [name for name in given if has_target(given[name]) and node.get("_recursive_", True)]
    try:
        given |= {name: instantiate(given[name], _convert_="all") for name in nested}
        return target(*node.get("_args_", ()), **given | offered)
    except ImportError as error:
        raise UsageError(f"{section}: {missing_extra(str(error)) or error}") from error
    except (TypeError, ValueError, MisconfigurationException) as error:
        settings = [f"{section}.{k}={v}" for k, v in given.items() if v and f" {v}" in str(error)]
        raise UsageError(f"{', '.join(settings) or section}: {error}") from error


def has_target(value: object) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or has_target(list(value.values()))
    return isinstance(value, list) and any(map(has_target, value))


def build_data(config: Config) -> LightningDataModule:
    seed_all(config["seed"])
    return make("data", config["data"])


def facts_of(data: LightningDataModule) -> Config:
    facts = {name: value for name in FACTS if (value := getattr(data, name, None)) is not None}
    return {k: list(v) if isinstance(v, tuple) else v for k, v in facts.items()}


def build_model(config: Config, facts: Config) -> LightningModule:
    """Also writes what the model took from the data into `config`, so that it can be rebuilt."""
    node = config["model"]
    target = target_of("model", node)
    takes = inspect.signature(target).parameters
    misfit = f"model {target.__name__} does not fit data {config['data']['_target_']}"
    told = {"input_shape": facts.get("input_shape"), "num_classes": len(facts.get("classes", ()))}
    for name, value in told.items():
        if name in takes and value:
            given = node.get(name) or value
            require(given == value, f"{misfit}: model.{name} is {given}, the data's is {value}")
            node[name] = value
        elif name in takes and takes[name].default is inspect.Parameter.empty:
            require(node.get(name), f"{misfit}, which does not give model.{name}")
    if optimizer := config.get("optimizer"):
        make("optimizer", optimizer, params=[torch.zeros(1)])  # to check it before training
    seed_all(config["seed"])
    model = make("model", node, optimizer=optimizer)
    if reason := getattr(model, "misfit", lambda facts: None)(facts):
        raise UsageError(f"{misfit}: {reason}")
    return model


def load_weights(model: LightningModule, run: Run, path: Path) -> None:
    checkpoint = run.checkpoint(path)
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"], strict=model.strict_loading)
    except RuntimeError as error:
        first_reason = str(error).splitlines()[1].strip()[:300]
        raise Failure(f"{path} does not fit the model: {first_reason}") from error


def load_model(run: Run, config: Config) -> LightningModule:
    """The run's model with its best weights, in evaluation mode."""
    model = build_model(config, run.data_facts())
    load_weights(model, run, run.best)
    return model.eval()


def load_single_model(run: Run, config: Config) -> LightningModule:
    model = load_model(run, config)
    single = not getattr(model, "is_ensemble", False)
    require(single, f"{run.path} holds many replicas of a model, and this verb needs one")
    return model


def build_loggers(config: Config, run: Run) -> list[Logger]:
    nodes = (config.get("logger") or {}).items()
    return [make(f"logger.{name}", node, save_dir=str(run.path)) for name, node in nodes if node]


def build_trainer(config: Config, run: Run, *more: Callback) -> Trainer:
    monitor = Monitor(**config["monitor"])
    callbacks = [KeepSignals(), Reseed(config["seed"]), History(monitor), Board(), Checkpoints()]
    for name, node in (config.get("callbacks") or {}).items():
        if node:
            callbacks += [
                make(f"callbacks.{name}", node, monitor=monitor.metric, mode=monitor.mode)
            ]
    if config.get("scheduler"):
        callbacks.append(make("scheduler", config["scheduler"]))

    ours = {
        "callbacks": [*callbacks, *more],
        "logger": build_loggers(config, run),
        "default_root_dir": run.path,
        "enable_checkpointing": True,
        "enable_autolog_hparams": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    node = dict(config["trainer"])
    for key in ours.keys() & node.keys():
        raise UsageError(f"trainer.{key} cannot be set; see the callbacks and logger groups")
    strategy = node.pop("strategy", "auto")
    known = ("auto", "ddp", "ddp_find_unused_parameters_true")
    require(strategy in known, f"trainer.strategy must be one of {', '.join(known)}")
    trainer = make("trainer", node, profiler=NoProfiler(), **ours)
    if trainer.world_size > 1:  # known only now, as `devices` may be "auto"
        ddp = WholeValidationDDP(find_unused_parameters=strategy == known[-1])
        trainer = make("trainer", node, strategy=ddp, profiler=NoProfiler(), **ours)
    return trainer


def build_tester(config: Config, *callbacks: Callback, **settings: Any) -> Trainer:
    """One process that writes nothing: each sample counts once, however the run was trained."""
    kept = ("_target_", "accelerator", "precision", "limit_test_batches")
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


def check_same_data(run: Run, facts: Config, overrides: Config) -> None:
    """One added file shifts a seeded split, which would put training samples in the test set."""
    saved = run.data_facts()
    for name in ("classes", "columns", "input_shape"):
        then, now = saved.get(name), facts.get(name)
        differ = f"data: the run has the {name} {str(then)[:200]}, and this data {str(now)[:200]}"
        require(not saved or then == now, differ)
    on_purpose = overrides.keys() & {"data", "data.root"}
    require(
        on_purpose or not saved or saved.get("fingerprint") == facts.get("fingerprint"),
        f"the data's files have changed since {run.path} was trained. "
        "To use them anyway, name them with data.root=DIR",
    )
