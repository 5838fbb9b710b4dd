"""Builds the config's objects as `train` would, and runs the probes in place of the first step."""

import tempfile
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import BaseFinetuning

from losslab.check import (
    bad_values,
    eval_mismatch,
    leak,
    loss_mismatch,
    no_gradient,
    no_signal,
    not_shuffled,
    rate,
    samples_mixed,
    signal,
    unscaled_data,
)
from losslab.check.context import ProbeContext
from losslab.check.range_guard import RangeGuard
from losslab.check.step_runner import Skipped
from losslab.check.trials import Trials
from losslab.config import RunConfig
from losslab.config.settings import flatten
from losslab.curves.findings import Finding
from losslab.data.splits import SplitData
from losslab.errors import Failure
from losslab.process.speed import speed_settings
from losslab.runs.folder import Run
from losslab.training.build import (
    build_model,
    describe_data,
    for_trainer,
    seed_for_setup,
    with_model_sizes,
)
from losslab.training.make import make
from losslab.training.own_splits import with_setup_seed
from losslab.training.seen_data import build_data_for_run
from losslab.training.start import PrepareFit
from losslab.training.trainers import build_tester

# After a BROKEN finding, the values that a step computes are meaningless. After a STUCK finding,
# training makes no progress.
BROKEN = {"bad_values", "loss_mismatch", "no_gradient", "unscaled_data"}
STUCK = BROKEN | {"vanishing_signal", "exploding_signal", "not_shuffled", "samples_mixed"}
# Probes run in this order, likeliest cause first. Each is skipped after any finding in its set,
# because it would only report a consequence of that finding.
PROBES: list[tuple[ModuleType, set[str]]] = [
    (bad_values, set()),
    (loss_mismatch, set()),
    (no_gradient, set()),
    (unscaled_data, {"bad_values"}),
    (leak, {"bad_values"}),
    (not_shuffled, set()),
    (signal, BROKEN),
    (samples_mixed, {"bad_values"}),
    (eval_mismatch, {"bad_values", "not_shuffled"}),
    (rate, STUCK),
    (no_signal, STUCK | {"eval_mismatch", "leak", "rate_too_high"}),
]
TRAINER_KEYS = (
    "max_epochs",
    "max_steps",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "accumulate_grad_batches",
    "limit_train_batches",
    "limit_val_batches",
)
WARM_UP_SCHEDULERS = ("OneCycleLR", "WarmupCosineLR", "LinearLR", "SequentialLR")


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # probe name -> reason
    trials: Trials | None = None
    suggested_lr: float | None = None


class Done(Exception):
    """Raised to leave `trainer.fit` after the probes, before any real training step."""


class Probes(Callback):
    """Runs every probe when the first batch starts, and collects the results in `report`."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.report = config, Report()

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        with nullcontext() if module.device.type == "cpu" else RangeGuard():
            self.probe(ProbeContext(trainer, module, self.warms_up(trainer), self.lr_key(trainer)))
        raise Done

    def probe(self, ctx: ProbeContext) -> None:
        report = self.report
        for probe_module, causes in PROBES:
            name = probe_module.__name__.rpartition(".")[2]
            try:
                if found := causes & {finding.kind for finding in report.findings}:
                    raise Skipped(f"fix {min(found)} first")
                report.findings += probe_module.probe(ctx)
            except Skipped as reason:
                report.skipped[name] = str(reason)
            except Exception as error:  # The user's step may fail on a probe's altered input.
                report.skipped[name] = f"{type(error).__name__}: {str(error).strip()[:200]}"
        if ctx.first_step.error and not report.findings:
            raise ctx.first_step.error
        if "rate" not in report.skipped:
            report.trials, report.suggested_lr = ctx.trials, rate.suggested_lr(ctx)

    def warms_up(self, trainer: Trainer) -> bool:
        """Whether the learning rate warms up. Any scheduler that runs per step is assumed to."""
        own = any(each.interval == "step" for each in trainer.lr_scheduler_configs)
        scheduler = self.config.get("scheduler") or {}
        return own or str(scheduler.get("name")).endswith(WARM_UP_SCHEDULERS)

    def lr_key(self, trainer: Trainer) -> str | None:
        """The config key that holds the optimizer's learning rate, such as `optimizer.lr`."""
        actual = trainer.optimizers[0].defaults.get("lr") if trainer.optimizers else None
        settings = flatten({key: self.config.get(key) for key in ("model", "optimizer")})
        keys = (key for key in settings if key.rpartition(".")[2] in ("lr", "learning_rate"))
        return next((key for key in keys if settings[key] == actual), None)


def run_probes(config: RunConfig) -> Report:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        run = Run(folder)
        config = with_setup_seed(config, run)
        data = build_data_for_run(config, run)
        if isinstance(data, SplitData):
            data.without_test_set = True
        info = describe_data(config, data, run.data_info())
        model = build_model(with_model_sizes(config, info), info)
        nodes = (config.get("callbacks") or {}).items()
        built = [make(f"callbacks.{name}", node) for name, node in nodes if node]
        # Of the user's callbacks only these take part, as they decide which weights train.
        callbacks = [each for each in built if isinstance(each, BaseFinetuning)]
        probes = Probes(config)
        settings = {key: value for key, value in config["trainer"].items() if key in TRAINER_KEYS}
        settings.update(num_sanity_val_steps=0, enable_model_summary=False, default_root_dir=folder)
        start = PrepareFit(config | {"compile": False}, run, model)
        trainer = build_tester(config, [start, *callbacks, probes], **settings)
        seed_for_setup(config)
        with speed_settings(model, config["flush_denormals"]), suppress(Done):
            trainer.fit(model, datamodule=for_trainer(data))
            raise Failure("the training data has no batch")
    return probes.report
