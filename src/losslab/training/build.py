"""Builds the data and the model from a config. Every verb gets them from here."""

from inspect import Parameter
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torchmetrics import Metric

from losslab.config import Node, RunConfig
from losslab.config.arguments import all_parameters, check_arguments, parameters_of
from losslab.data.info import DataInfo
from losslab.data.splits import SplitData
from losslab.errors import UsageError, require
from losslab.models import OptimizerConfig
from losslab.models.supervised import Supervised
from losslab.process.random_state import seed_all
from losslab.training.make import make, target_of


def seed_for_setup(config: RunConfig) -> None:
    """Seeds before any step that may draw a random split, so that it is always the same split."""
    seed_all(config.get("setup_seed", config["seed"]))


def build_data(config: RunConfig) -> LightningDataModule:
    seed_for_setup(config)
    offered = {}
    if config.get("augment"):
        offered["augment"] = make("augment", config["augment"])
        takes = all_parameters(target_of("data", config["data"]))
        require("augment" in takes, f"augment needs images, and not {config['data']['_target_']}")
    return make("data", config["data"], LightningDataModule, **offered)


def for_trainer(data: LightningDataModule) -> LightningDataModule | None:
    """The data, or None for `data=none`: any DataModule would hide the module's own loaders."""
    return None if type(data) is LightningDataModule else data


def describe_data(config: RunConfig, data: LightningDataModule, saved: DataInfo) -> DataInfo:
    """The data's classes, shape and so on. `saved` is the run's data.json, if it has one yet.

    Some data learns these only in `prepare_data` or `setup`. If they are needed, a second copy is
    set up to tell them, so that the copy which trains gets Lightning's calls and no others.
    """
    info, node = DataInfo.of(data), config["model"]
    takes = all_parameters(target_of("model", node))
    needs_shape = saved.input_shape or ("input_shape" in takes and not node.get("input_shape"))
    needs_classes = saved.classes or ("num_classes" in takes and not node.get("num_classes"))
    is_incomplete = (
        (needs_shape and not info.input_shape)
        or (needs_classes and not info.classes)
        or (saved.columns and not info.columns)
    )
    if is_incomplete and (is_overridden("setup", data) or is_overridden("prepare_data", data)):
        second = build_data(config)
        if isinstance(second, SplitData) and isinstance(data, SplitData):
            second.use_seen(data.seen)
        second.prepare_data()
        second.setup("fit")
        info = DataInfo.of(second)
        second.teardown("fit")
    return info


def sizes_of(info: DataInfo) -> dict[str, Any]:
    return {"input_shape": info.input_shape, "num_classes": len(info.classes or ())}


def with_model_sizes(config: RunConfig, info: DataInfo) -> RunConfig:
    """The config with the data's `input_shape` and `num_classes`, if the model takes them."""
    node, mismatch = dict(config["model"]), describe_mismatch(config)
    takes = parameters_of(target_of("model", node))
    for name, size in sizes_of(info).items():
        if name in takes and size:
            given = node.get(name) or size
            require(given == size, f"{mismatch}: model.{name} is {given}, the data's is {size}")
            node[name] = size
        elif name in takes and takes[name].default is Parameter.empty:
            require(node.get(name), f"{mismatch}, which does not give model.{name}")
    return config | {"model": node}


def build_model(config: RunConfig, info: DataInfo) -> LightningModule:
    optimizer = build_optimizer_config(config.get("optimizer"))
    offered = sizes_of(info) | {"data_info": info, "optimizer": optimizer}
    if model_takes_scheduler(config):
        offered["scheduler"] = make("scheduler", config["scheduler"])
    seed_for_setup(config)
    model = make(
        "model", config["model"], LightningModule, **{k: v for k, v in offered.items() if v}
    )
    metrics = build_metrics(config, info)
    if isinstance(model, Supervised):
        model.add_metrics(metrics)
        try:
            model.check_data(info)
        except ValueError as error:
            raise UsageError(f"{describe_mismatch(config)}: {error}") from error
    elif metrics:
        name = type(model).__name__
        raise UsageError(f"metrics needs a Classifier or a Regressor: {name} logs its own")
    return model


def build_metrics(config: RunConfig, info: DataInfo) -> dict[str, Metric]:
    offered = {"num_classes": len(info.classes)} if info.classes else {}
    nodes = {name: node for name, node in (config.get("metrics") or {}).items() if node}
    return {name: make(f"metrics.{name}", node, Metric, **offered) for name, node in nodes.items()}


def build_optimizer_config(node: Node | None) -> OptimizerConfig:
    """The checked node, or a function of the parameters if the node says `_partial_`."""
    if not node:
        return None
    target = target_of("optimizer", node)
    if isinstance(target, type) and "params" in parameters_of(target):
        # Building one over a dummy tensor refuses bad values now, by the key's name.
        make("optimizer", node | {"_partial_": False}, params=[torch.zeros(2, 2)])
    check_arguments("optimizer", target, node)
    return make("optimizer", node) if node.get("_partial_") else node


def model_takes_scheduler(config: RunConfig) -> bool:
    """Whether the model's constructor gets the config's scheduler, as a `_partial_`."""
    has_argument = "scheduler" in parameters_of(target_of("model", config["model"]))
    is_partial = (config.get("scheduler") or {}).get("_partial_")
    return bool(has_argument and is_partial and not config["model"].get("scheduler"))


def describe_mismatch(config: RunConfig) -> str:
    return f"model {config['model']['_target_']} does not fit data {config['data']['_target_']}"
