"""From a config to the data and the model. Every verb builds them here."""

import re
from inspect import Parameter
from pathlib import Path

import torch
from pytorch_lightning import LightningDataModule, LightningModule

from losslab.callbacks.reseed import seed_all
from losslab.config import Config
from losslab.config.arguments import parameters_of
from losslab.data.info import DataInfo
from losslab.engine.make import make, target_of
from losslab.engine.speed import flush_denormals
from losslab.errors import Failure, UsageError, require
from losslab.models.supervised import Supervised
from losslab.runs.folder import Run


def build_data(config: Config) -> LightningDataModule:
    flush_denormals()
    seed_all(config["seed"])
    return make("data", config["data"], LightningDataModule)


def build_model(config: Config, info: DataInfo) -> LightningModule:
    """Also writes what the model took from the data into `config`, so that it can be rebuilt."""
    node = config["model"]
    target = target_of("model", node)
    takes = parameters_of(target)
    mismatch = describe_mismatch(config)
    from_data = {"input_shape": info.input_shape, "num_classes": len(info.classes or ())}
    for name, value in from_data.items():
        if name in takes and value:
            given = node.get(name) or value
            require(given == value, f"{mismatch}: model.{name} is {given}, the data's is {value}")
            node[name] = value
        elif name in takes and takes[name].default is Parameter.empty:
            require(node.get(name), f"{mismatch}, which does not give model.{name}")

    # A model gets the optimizer's config as plain data, or as a function if it says `_partial_`.
    if optimizer := config.get("optimizer"):
        make("optimizer", optimizer | {"_partial_": False}, params=[torch.zeros(1)])  # as a check
        optimizer = make("optimizer", optimizer) if optimizer.get("_partial_") else optimizer
    seed_all(config["seed"])
    model = make("model", node, LightningModule, optimizer=optimizer)
    if isinstance(model, Supervised):
        try:
            model.check_data(info)
        except ValueError as error:
            raise UsageError(f"{mismatch}: {error}") from error
    return model


def describe_mismatch(config: Config) -> str:
    return f"model {config['model']['_target_']} does not fit data {config['data']['_target_']}"


def explain_mismatch(config: Config, model: LightningModule, error: RuntimeError) -> None:
    """After a failed first step: a short error if any input of the data's shape fails alike.

    Not tried before the fit, where a trial run could change the model.
    """
    if isinstance(model, Supervised) and isinstance(model.example_input_array, torch.Tensor):
        try:
            model.cpu()(model.example_input_array)
        except Exception as again:
            if re.sub(r"\d+", "", str(again)) == re.sub(
                r"\d+", "", str(error)
            ):  # batch sizes differ
                reason = str(error).partition("\n")[0]
                raise UsageError(f"{describe_mismatch(config)}: {reason}") from error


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
    model = build_model(config, run.data_info())
    load_weights(model, run, run.best)
    return model.eval()


def load_single_model(run: Run, config: Config) -> LightningModule:
    model = load_model(run, config)
    many = isinstance(model, Supervised) and model.is_ensemble
    require(not many, f"{run.path} holds many replicas of a model, and this verb needs one")
    return model


def check_same_data(run: Run, info: DataInfo, overrides: Config) -> None:
    """One added file shifts a seeded split, which would put training samples in the test set."""
    saved, current = run.data_info().to_json(), info.to_json()
    for name in ("classes", "columns", "input_shape"):
        then, now = saved.get(name), current.get(name)
        differ = f"data: the run has the {name} {str(then)[:200]}, and this data {str(now)[:200]}"
        require(not saved or then == now, differ)
    on_purpose = overrides.keys() & {"data", "data.root"}
    require(
        on_purpose or not saved or saved.get("fingerprint") == info.fingerprint,
        f"the data's files have changed since {run.path} was trained. "
        "To use them anyway, name them with data.root=DIR",
    )
