"""Builds the objects, fits and tests. Every rank of `train` and of `resume` runs `fit`."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.strategies import ModelParallelStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.model_helpers import is_overridden

from losslab.callbacks import Checkpoints
from losslab.callbacks.baseline import Baseline
from losslab.config import RunConfig
from losslab.data.info import DataInfo
from losslab.errors import Failure, UsageError, require
from losslab.lightning_patches import install_patches
from losslab.lightning_patches.sharded import is_sharded
from losslab.lightning_patches.typed import callbacks_of, typed_trainer
from losslab.models import Classifier, Regressor
from losslab.models.supervised import Supervised
from losslab.process.environment import environment
from losslab.process.launch import other_ranks
from losslab.process.speed import speed_settings
from losslab.runs.code import versions_of
from losslab.runs.folder import Run
from losslab.training import build
from losslab.training.optimizer_check import OptimizerCheck
from losslab.training.outcome import FitResult, Outcome
from losslab.training.own_splits import with_setup_seed
from losslab.training.scoring import Scorer, can_test
from losslab.training.seen_data import build_data_for_run
from losslab.training.start import PrepareFit
from losslab.training.trainers import build_trainer

log = logging.getLogger(__name__)


def fit(
    config: RunConfig,
    run: Run,
    outcome: Outcome | None,
    overrides: Sequence[str] = (),
    callbacks: Sequence[Callback] = (),
) -> FitResult:
    """Trains, from the run's last checkpoint if it has one. Only rank 0 has an `outcome`."""
    # These two keep samples that earlier weights were trained on out of validation and test.
    config = with_setup_seed(config, run)
    data = build_data_for_run(config, run)
    info = build.describe_data(config, data, run.data_info())
    config = build.with_model_sizes(config, info)
    model = build.build_model(config, info)

    callbacks = [PrepareFit(config, run, model), OptimizerCheck(config, overrides), *callbacks]
    baseline = Baseline(has_classes=isinstance(model, Classifier))
    if isinstance(model, Classifier | Regressor):
        callbacks.append(baseline)
    trainer = build_trainer(config, run, callbacks)
    install_patches(trainer)
    check_ranks(trainer, model, info, is_rank_zero=outcome is not None)
    if outcome:
        outcome.start(config, trainer)
    # For a sharded model, `PrepareFit` loads the checkpoint in place of Lightning.
    checkpoint = run.last if run.last.exists() and not is_sharded(trainer.strategy) else None

    def on_abort(error: Failure) -> None:
        if outcome:
            outcome.save("failed", error)

    with (
        speed_settings(model, config["flush_denormals"]),
        # Lightning sets this to 1. On a machine with no GPU, every optimizer step would then search
        # the disk for NVIDIA's library, for up to 0.8 ms.
        environment(PYTORCH_NVML_BASED_CUDA_CHECK="0"),
        other_ranks(trainer, (config, run), on_abort),
    ):
        build.seed_for_setup(config)
        with short_config_errors(config, trainer, model):
            trainer.fit(
                model, datamodule=build.for_trainer(data), ckpt_path=checkpoint, weights_only=True
            )

        if is_sharded(trainer.strategy):  # Sharded layers cannot be given to a second Trainer.
            model = build.build_model(config, info)
        scorer = Scorer(config, run, model, data, trainer.loggers)
        [checkpoints] = callbacks_of(trainer, Checkpoints)
        metrics = {}
        has_edits = len(versions_of(run.readable_result())) > 1
        revalidates = (checkpoints.best_is_average or has_edits) and trainer.enable_validation
        if revalidates:
            reason = "The code was edited" if has_edits else "SWA has averaged the weights"
            log.info("%s, so best.ckpt is validated once more", reason)
            metrics = scorer.validate()
        if config["test"] and can_test(config, model, data):
            metrics |= scorer.test(typed_trainer(trainer).callbacks)
        baseline_scores = baseline.scores(trainer, model)
    return FitResult(metrics, baseline_scores, checkpoints.ran_out_of_time, revalidates)


def check_ranks(
    trainer: Trainer, model: LightningModule, info: DataInfo, is_rank_zero: bool
) -> None:
    """Refuses a number of ranks, or a strategy, that does not suit the model or the data."""
    if trainer.world_size > 1:
        require(sys.platform != "win32", "Windows can run only one rank: use trainer.devices=1")
        full_batch = "this data is one full batch and cannot be split: use trainer.devices=1"
        require(info.splittable, full_batch)
    else:
        require(is_rank_zero, "this process is one of several ranks: add trainer=ddp")
    if isinstance(trainer.strategy, ModelParallelStrategy):
        require(
            is_overridden("configure_model", model),
            f"{type(model).__name__} must shard its layers in `configure_model`, as the text "
            "example does. On GPUs, `trainer=ddp trainer.strategy=fsdp` needs no such hook",
        )


@contextmanager
def short_config_errors(
    config: RunConfig, trainer: Trainer, model: LightningModule
) -> Iterator[None]:
    """Turns an error that the config has caused into a short message, in place of a traceback."""
    try:
        yield
    except (AssertionError, MisconfigurationException, RuntimeError, ValueError) as error:
        # Lightning raises plain errors for these settings, so only their text identifies them.
        names_setting = re.search("`val_check_interval`|`data_parallel_size=|SLURM", str(error))
        if isinstance(error, MisconfigurationException) or names_setting:
            raise UsageError(str(error).strip()) from error
        if trainer.global_step == 0 and not is_sharded(trainer.strategy):
            if fails_on_zeros_too(model, error):
                reason = str(error).partition("\n")[0]
                raise UsageError(f"{build.describe_mismatch(config)}: {reason}") from error
        raise


def fails_on_zeros_too(model: LightningModule, error: Exception) -> bool:
    """Whether zeros of the data's shape give the same error, which shows that the shapes clash.

    This is not tried before the fit, where a forward pass could change the model.
    """
    if isinstance(model, Supervised) and isinstance(model.example_input_array, torch.Tensor):
        try:
            model.cpu()(model.example_input_array)
        except Exception as again:
            # Numbers are left out of the comparison, because the batch sizes differ.
            return re.sub(r"\d+", "", str(again)) == re.sub(r"\d+", "", str(error))
    return False
