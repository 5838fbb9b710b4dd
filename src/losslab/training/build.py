"""From a config to the data and the model. Every verb builds them here."""

import re
from inspect import Parameter

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torchmetrics import Metric

from losslab.config import Config
from losslab.config.arguments import all_parameters, check_arguments, parameters_of
from losslab.data.info import DataInfo
from losslab.data.splits import SplitData
from losslab.errors import UsageError, require
from losslab.models import OptimizerConfig
from losslab.models.supervised import Supervised
from losslab.process.random_state import seed_all
from losslab.process.speed import flush_denormals
from losslab.training.make import make, target_of


def build_data(config: Config) -> LightningDataModule:
    flush_denormals()
    seed_all(config["seed"])
    offered = {}
    if config.get("augment"):
        offered["augment"] = make("augment", config["augment"])
        takes = all_parameters(target_of("data", config["data"]))
        require("augment" in takes, f"augment needs pictures, and not {config['data']['_target_']}")
    return make("data", config["data"], LightningDataModule, **offered)


def for_trainer(data: LightningDataModule) -> LightningDataModule | None:
    """Nothing for `data=none`: given any DataModule, Lightning ignores the module's own loaders."""
    return None if type(data) is LightningDataModule else data


def describe_data(config: Config, data: LightningDataModule, known: DataInfo) -> DataInfo:
    """`known` is the run's own record, if it has one.

    Data may learn its classes or shape only in `prepare_data` or `setup`. A second copy is then
    set up to tell them, so that the one that trains gets Lightning's calls and no others.
    """
    info, node = DataInfo.of(data), config["model"]
    takes = all_parameters(target_of("model", node))
    wants_shape = known.input_shape or ("input_shape" in takes and not node.get("input_shape"))
    wants_classes = known.classes or ("num_classes" in takes and not node.get("num_classes"))
    is_lacking = (
        (wants_shape and not info.input_shape)
        or (wants_classes and not info.classes)
        or (known.columns and not info.columns)
    )
    learns = is_overridden("setup", data) or is_overridden("prepare_data", data)
    if learns and is_lacking:
        other = build_data(config)
        if isinstance(other, SplitData) and isinstance(data, SplitData):
            other.seen = data.seen
        other.prepare_data()
        other.setup("fit")
        info = DataInfo.of(other)
        other.teardown("fit")
    return info


def build_model(config: Config, info: DataInfo) -> LightningModule:
    """Also writes what the model took from the data into `config`, so that it can be rebuilt."""
    node = config["model"]
    takes = parameters_of(target_of("model", node))
    mismatch = describe_mismatch(config)
    from_data = {"input_shape": info.input_shape, "num_classes": len(info.classes or ())}
    for name, value in from_data.items():
        if name in takes and value:
            given = node.get(name) or value
            require(given == value, f"{mismatch}: model.{name} is {given}, the data's is {value}")
            node[name] = value
        elif name in takes and takes[name].default is Parameter.empty:
            require(node.get(name), f"{mismatch}, which does not give model.{name}")

    optimizer = build_optimizer_config(config.get("optimizer"))
    offered: Config = from_data | {"data_info": info, "optimizer": optimizer}
    if takes_scheduler(config):
        offered["scheduler"] = make("scheduler", config["scheduler"])
    seed_all(config["seed"])
    model = make("model", node, LightningModule, **{k: v for k, v in offered.items() if v})
    metrics = build_metrics(config, info)
    if isinstance(model, Supervised):
        model.add_metrics(metrics)
        try:
            model.check_data(info)
        except ValueError as error:
            raise UsageError(f"{mismatch}: {error}") from error
    elif metrics:
        name = type(model).__name__
        raise UsageError(f"metrics needs a Classifier or a Regressor: {name} logs its own")
    return model


def build_metrics(config: Config, info: DataInfo) -> dict[str, Metric]:
    offered = {"num_classes": len(info.classes)} if info.classes else {}
    nodes = {name: node for name, node in (config.get("metrics") or {}).items() if node}
    return {name: make(f"metrics.{name}", node, Metric, **offered) for name, node in nodes.items()}


def build_optimizer_config(node: Config | None) -> OptimizerConfig:
    """Plain data, or a function of the parameters if the node says `_partial_`."""
    if not node:
        return None
    target = target_of("optimizer", node)
    if isinstance(target, type) and "params" in parameters_of(target):  # to refuse bad values now
        make("optimizer", node | {"_partial_": False}, params=[torch.zeros(2, 2)])
    check_arguments("optimizer", target, node)
    return make("optimizer", node) if node.get("_partial_") else node


def takes_scheduler(config: Config) -> bool:
    """Whether the model builds the config's scheduler itself, from a partial."""
    named = "scheduler" in parameters_of(target_of("model", config["model"]))
    is_partial = (config.get("scheduler") or {}).get("_partial_")
    return bool(named and is_partial and not config["model"].get("scheduler"))


def describe_mismatch(config: Config) -> str:
    return f"model {config['model']['_target_']} does not fit data {config['data']['_target_']}"


def explain_mismatch(config: Config, model: LightningModule, error: Exception) -> None:
    """After a failed first step: a short error if any input of the data's shape fails alike.

    Not tried before the fit, where a trial run could change the model.
    """
    if isinstance(model, Supervised) and isinstance(model.example_input_array, torch.Tensor):
        try:
            model.cpu()(model.example_input_array)
        except Exception as again:
            # Numbers are left out of the comparison, because the batch sizes differ.
            if re.sub(r"\d+", "", str(again)) == re.sub(r"\d+", "", str(error)):
                reason = str(error).partition("\n")[0]
                raise UsageError(f"{describe_mismatch(config)}: {reason}") from error
