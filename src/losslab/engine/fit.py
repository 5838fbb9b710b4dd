"""Build, fit and test: what the `train` and `resume` commands have in common."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from unittest.mock import patch

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks.reseed import seed_all
from losslab.engine import build
from losslab.engine.launch import other_ranks
from losslab.engine.outcome import Outcome
from losslab.engine.speed import tune_process
from losslab.errors import Failure, UsageError, require
from losslab.runs.folder import Config, Run

log = logging.getLogger(__name__)


def train(config: Config, run: Run, outcome: Outcome, overrides: list[str]) -> None:
    """Rank 0's part. Continues from the last checkpoint if there is one."""
    resume = run.last.exists()
    data, model = prepare(config, run, resume)
    asked = [item for item in overrides if item.lstrip("+").startswith("optimizer")]
    trainer = build.build_trainer(config, run, OptimizerCheck(config, asked))
    splittable = trainer.world_size == 1 or getattr(data, "splittable", True)
    require(splittable, "this data is one full batch and cannot be split: use trainer.devices=1")
    run.save_config(config)
    run.save_data_facts(build.facts_of(data))
    outcome.start(trainer)

    size = sum(parameter.numel() for parameter in model.parameters())
    device = f"{trainer.world_size} x " * (trainer.world_size > 1) + outcome.provenance["device"]
    log.info("%s, %s parameters, on %s: %s", type(model).__name__, f"{size:,}", device, run.path)
    with other_ranks(trainer, {"config": config, "path": str(run.path), "resume": resume}):
        fit(trainer, model, data, config, run, resume)
    if config["test"] and can_test(config, model, data):
        build.load_weights(model, run, run.best)
        outcome.test_metrics = test(config, model, data)


def follow(
    config: Config, path: str, resume: bool, ready: Callable[[], None] | None = None
) -> None:
    """Every other rank's part."""
    run = Run(path)
    data, model = prepare(config, run, resume)
    trainer = build.build_trainer(config, run)
    require(trainer.world_size > 1, "this process is one of several ranks: add trainer=ddp")
    if ready:
        ready()
    with other_ranks(trainer, {"config": config, "path": path, "resume": resume}):
        fit(trainer, model, data, config, run, resume)
    if not run.files():
        with suppress(OSError):  # under torchrun, Hydra makes an empty folder for each rank
            run.path.rmdir()


def prepare(config: Config, run: Run, resume: bool) -> tuple[LightningDataModule, LightningModule]:
    tune_process()
    data = build.build_data(config)
    model = build.build_model(config, build.facts_of(data))
    tune_process(model)
    if config["init_from"] and not resume:
        source = Run.open(config["init_from"])
        try:
            build.load_weights(model, source, source.best)
        except Failure as error:
            raise UsageError(f"init_from: {error}") from error
    if config["compile"]:
        # In place, which keeps the checkpoint's keys. A step may call a child and not `forward`.
        for module in (model, *model.children()):
            if any(True for _ in module.parameters()):
                module.compile()
    return data, model


def fit(
    trainer: Trainer,
    model: LightningModule,
    data: LightningDataModule,
    config: Config,
    run: Run,
    resume: bool,
) -> None:
    seed_all(config["seed"])  # a split made in `setup` is then the same in fit, resume and test
    try:
        # Lightning sets this to 1. Every optimizer step asks whether there is a GPU, and without
        # one that then means a search of the disk for NVIDIA's library, up to 0.8 ms each time.
        with patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="0"):
            trainer.fit(model, data, ckpt_path=run.last if resume else None, weights_only=True)
    except MisconfigurationException as error:
        raise UsageError(str(error)) from error


def can_test(config: Config, model: LightningModule, data: LightningDataModule) -> bool:
    defined = is_overridden("test_step", model) and is_overridden("test_dataloader", data)
    wanted = config["trainer"].get("limit_test_batches") != 0
    return defined and wanted and getattr(data, "has_test_set", True)


def test(
    config: Config, model: LightningModule, data: LightningDataModule, *callbacks: Callback
) -> dict[str, float]:
    seed_all(config["seed"])
    results = build.build_tester(config, *callbacks).test(model, data, verbose=False)
    return {name: value for result in results for name, value in result.items()}


class OptimizerCheck(Callback):
    """Refuses `optimizer` overrides that the module's own optimizer does not follow."""

    def __init__(self, config: Config, overrides: list[str]) -> None:
        self.node, self.overrides = config.get("optimizer") or {}, overrides

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        for override in self.overrides:
            name = override.partition("=")[0].partition(".")[2]
            require(
                any(self.follows(optimizer, name) for optimizer in trainer.optimizers),
                f"{override} has no effect: {type(module).__name__} builds its own optimizer",
            )
        if self.node and not all(self.follows(trainer.optimizers[0], name) for name in self.node):
            log.info("%s builds its own optimizer, not the config's", type(module).__name__)

    def follows(self, optimizer: torch.optim.Optimizer, name: str) -> bool:
        if name in ("", "_target_"):
            return type(optimizer) is build.target_of("optimizer", self.node)
        actual = optimizer.defaults.get(name)
        return self.node.get(name) == (list(actual) if isinstance(actual, tuple) else actual)
