"""Build, fit and test: what every rank of `train` and `resume` runs."""

import logging
from collections.abc import Sequence

from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch.nn.parameter import is_lazy

from losslab.analysis.names import usual_names
from losslab.callbacks import Checkpoints
from losslab.config import Config
from losslab.data.info import DataInfo
from losslab.engine.build import build_model, describe_data, explain_mismatch
from losslab.engine.environment import environment
from losslab.engine.input_ranges import InputRanges
from losslab.engine.launch import worker_ranks
from losslab.engine.optimizer_check import OptimizerCheck
from losslab.engine.outcome import Outcome
from losslab.engine.overlap import check_same_split
from losslab.engine.recall import recalled_data, remember
from losslab.engine.speed import threads_for
from losslab.engine.trainers import build_tester, build_trainer
from losslab.engine.weights import BestWeights, builds_late, load_weights, open_checkpoint
from losslab.errors import Failure, UsageError, require
from losslab.loop.declared import callbacks_of, declared
from losslab.loop.random_state import seed_all
from losslab.runs.folder import Run

log = logging.getLogger(__name__)


def fit(config: Config, run: Run, outcome: Outcome | None, overrides: Sequence[str] = ()) -> None:
    """Continues from the run's last checkpoint if it has one. Only rank 0 has an `outcome`."""
    checkpoint = run.last if run.last.exists() else None
    data = recalled_data(config, run)
    info = describe_data(config, data, run.data_info())
    model = build_model(config, info)
    start = Start(config, run, model)
    watchers = [InputRanges(run)] if InputRanges.are_needed(data) else []
    trainer = build_trainer(config, run, start, OptimizerCheck(config, overrides), *watchers)
    if trainer.world_size > 1:
        full_batch = "this data is one full batch and cannot be split: use trainer.devices=1"
        require(info.splittable, full_batch)
    else:
        require(outcome, "this process is one of several ranks: add trainer=ddp")
    if outcome:
        outcome.start(trainer)

    with threads_for(model):
        # Lightning sets this to 1. Every optimizer step asks whether there is a GPU, and without
        # one that then means a search of the disk for NVIDIA's library, up to 0.8 ms each time.
        with environment(PYTORCH_NVML_BASED_CUDA_CHECK="0"), worker_ranks(trainer, config, run):
            seed_all(config["seed"])  # a split made in `setup` is then the same in fit and test
            try:
                trainer.fit(model, data, ckpt_path=checkpoint, weights_only=True)
            except (AssertionError, MisconfigurationException, RuntimeError, ValueError) as error:
                if isinstance(error, MisconfigurationException) or "`val_check_interval`" in str(
                    error
                ):
                    raise UsageError(str(error).strip()) from error
                if trainer.global_step == 0:
                    explain_mismatch(config, model, error)
                raise
        if outcome:
            [checkpoints] = callbacks_of(trainer, Checkpoints)
            outcome.cut_short = checkpoints.cut_short
            if checkpoints.holds_average and trainer.enable_validation:
                log.info("best.ckpt holds SWA's average, and the closing metrics are its own")
                outcome.metrics |= validate(config, run, model, data)
            if config["test"] and can_test(config, model, data):
                outcome.metrics |= test(config, BestWeights(run), model, data)


class Start(Callback):
    """What must wait for `setup` and `configure_model`, which may make the layers or the data."""

    def __init__(self, config: Config, run: Run, model: LightningModule) -> None:
        self.config, self.run = config, run
        self.source = None if run.last.exists() else config["init_from"]
        if not builds_late(model):
            self.initialise(model)

    def initialise(self, model: LightningModule) -> None:
        if self.source:
            source, self.source = Run.open(self.source), None
            try:
                load_weights(model, open_checkpoint(source, source.best), source.best)
            except Failure as error:
                raise UsageError(f"init_from: {error}") from error

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        data = declared(trainer).datamodule
        if self.config["init_from"] and not self.run.last.exists() and data:
            check_same_split(Run.open(self.config["init_from"]).config(), self.config, data)
        self.initialise(module)
        if self.config["compile"]:
            # In place, which keeps the checkpoint's keys. A step may call a child, not `forward`.
            for part in (module, *module.children()):
                if any(True for _ in part.parameters()):
                    part.compile()
        if trainer.is_global_zero:
            self.run.save_data_info(DataInfo.of(data))
            remember(self.config, self.run, data)
            size = sum(each.numel() for each in module.parameters() if not is_lazy(each))
            devices = f"{trainer.world_size} x " * (trainer.world_size > 1) + module.device.type
            name = type(module).__name__
            where = (
                f": {self.run.path}" if self.run.config_file.exists() else ""
            )  # `check` has none
            log.info("%s, %s parameters, on %s%s", name, f"{size:,}", devices, where)


def can_test(config: Config, model: LightningModule, data: LightningDataModule) -> bool:
    has_loader = is_overridden("test_dataloader", data) or is_overridden("test_dataloader", model)
    defined = has_loader and is_overridden("test_step", model)
    wanted = config["trainer"].get("limit_test_batches") != 0
    return defined and wanted and DataInfo.of(data).has_test_set


def test(
    config: Config,
    best: BestWeights,
    model: LightningModule,
    data: LightningDataModule,
    *more: Callback,
) -> dict[str, float]:
    """The best checkpoint's metrics."""
    seed_all(config["seed"])
    results = build_tester(config, best, *more).test(model, data, verbose=False)
    return {name: value for result in results for name, value in result.items()}


def validate(
    config: Config, run: Run, model: LightningModule, data: LightningDataModule
) -> dict[str, float]:
    seed_all(config["seed"])
    results = build_tester(config, BestWeights(run)).validate(model, data, verbose=False)
    metrics = {name: value for result in results for name, value in result.items()}
    return metrics | usual_names(metrics, "val")
