"""The learning-rate range test: one short training run, or trial, for each learning rate."""

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch

from losslab.check.step_runner import Skipped, StepRunner

STEPS, MIN_STEPS = 50, 8  # optimizer steps per trial
SECONDS, USUAL_TRIALS = 8, 9  # Trials are shortened so that USUAL_TRIALS fit in SECONDS.
MAX_SECONDS = 1.5 * SECONDS
LEARNING_RATES = [10 ** (half / 2) for half in range(-18, 5)]
FIRST_SGD_LR, FIRST_ADAPTIVE_LR = 1e-2, 1e-3
SAME_LR = 0.1  # Learning rates within this relative distance need only one trial.
SCORED_BATCHES = 4
HOLD_OUT_EVERY = 5  # One training batch in this many is held out to score the trials.
WARM_UP = 0.3  # If the real run warms up, so does this fraction of each trial.
MIN_DROP = 0.05  # A trial has learned if it lowers the initial loss by this fraction.
MIN_PROGRESS = 0.5  # Past the best learning rate, the search stops below this `progress`.


@dataclass
class Trials:
    """The results of the range test. Every trial starts from the same initial weights."""

    configured: float  # the learning rate that the real run would use
    steps: int
    start: float  # the loss before any step
    held_out: bool  # whether the losses come from batches that the trials did not train on
    losses: dict[float, float] = field(default_factory=dict)  # learning rate -> final loss
    peaks: dict[float, float] = field(default_factory=dict)  # learning rate -> highest loss
    weights: Any = None  # the state dict after the best trial

    @property
    def best(self) -> float:
        return min(self.losses, key=self.losses.__getitem__)

    @property
    def best_drop(self) -> float:
        return self.start - self.losses[self.best]

    @property
    def learned(self) -> bool:
        return self.best_drop > MIN_DROP * abs(self.start)

    def progress(self, lr: float) -> float:
        """The drop in loss at this learning rate, as a fraction of the best trial's drop."""
        return (self.start - self.losses[lr]) / self.best_drop if self.best_drop > 0 else 0


def peak_lrs(runner: StepRunner) -> list[float]:
    """Each parameter group's learning rate, before a scheduler lowered it for the first step."""
    groups = runner.optimizer_states[0]["param_groups"]
    return [float(group.get("max_lr", group.get("initial_lr", group["lr"]))) for group in groups]


def uses_sgd(runner: StepRunner) -> bool:
    """Whether the optimizer is SGD. Any other is assumed to be adaptive, like Adam."""
    return isinstance(runner.trainer.optimizers[0], torch.optim.SGD)


def train(runner: StepRunner, batches: Iterable[Any], lr: float, warm_up: int = 0) -> float:
    """Trains from the current weights, and returns the highest loss of any step."""
    [optimizer] = runner.trainer.optimizers
    peaks = peak_lrs(runner)
    # Parameter groups keep the ratios between their learning rates.
    ratios = [peak / peaks[0] if peaks[0] else 1 for peak in peaks]
    # Under 16-mixed, small gradients would round to zero without the real run's gradient scaler.
    # It is copied, so that a trial that diverges does not lower the scale for the next one.
    scaler = copy.deepcopy(getattr(runner.trainer.precision_plugin, "scaler", None))
    highest = -math.inf
    for number, batch in enumerate(batches, start=1):
        warm_up_factor = min(1, number / max(1, warm_up))
        for group, ratio in zip(optimizer.param_groups, ratios, strict=True):
            group["lr"] = lr * ratio * warm_up_factor
        if scaler is None:
            loss: Any = optimizer.step(partial(backward, runner, batch))
        elif (loss := backward(runner, batch, scaler)) is not None:
            scaler.step(optimizer)
            scaler.update()
        if loss is None:
            continue
        if not loss.isfinite():
            return math.inf
        highest = max(highest, float(loss.detach()))
    return highest


def backward(runner: StepRunner, batch: Any, scaler: torch.amp.GradScaler | None = None) -> Any:
    """The optimizer's closure, which computes the gradients and returns the loss."""
    [optimizer] = runner.trainer.optimizers
    optimizer.zero_grad()
    if (loss := runner.step(batch)) is not None:
        if scaler is None:
            loss.backward()
        else:
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
        if limit := runner.trainer.gradient_clip_val:
            algorithm = runner.trainer.gradient_clip_algorithm
            runner.module.configure_gradient_clipping(optimizer, limit, algorithm)
    return loss


@torch.no_grad()
def loss_on(runner: StepRunner, batches: list[Any]) -> float:
    """The mean loss in training mode, since batch norm's running statistics lag in a short run."""
    torch.manual_seed(0)
    losses = [float(loss) for batch in batches if (loss := runner.step(batch)) is not None]
    mean = sum(losses) / max(1, len(losses))
    return mean if math.isfinite(mean) else math.inf


def require_trainable(runner: StepRunner) -> None:
    runner.require_step()
    if not runner.module.automatic_optimization or len(runner.trainer.optimizers) != 1:
        raise Skipped("the module steps its own optimizers")
    if runner.first_step.loss is None or not (
        runner.first_step.loss.requires_grad and runner.first_step.loss.isfinite()
    ):
        raise Skipped("training_step returns no finite loss with a gradient")


def split(runner: StepRunner) -> tuple[list[Any], list[Any]]:
    """The batches to train on and the held-out ones. With too few batches, none is held out."""
    if len(runner.train) < HOLD_OUT_EVERY:
        return runner.train, []
    to_fit = [batch for number, batch in enumerate(runner.train) if number % HOLD_OUT_EVERY != 1]
    return to_fit, runner.train[1::HOLD_OUT_EVERY]


def range_test(runner: StepRunner) -> Trials:
    """Runs trials up and then down from a typical learning rate, until the results get worse."""
    require_trainable(runner)
    runner.reset()
    configured, began = peak_lrs(runner)[0], time.monotonic()
    train(runner, runner.train[:1] * 2, lr=0)  # These two steps only measure the time per step.
    step_seconds = (time.monotonic() - began) / 2
    steps = min(STEPS, int(SECONDS / USUAL_TRIALS / step_seconds))
    if steps < MIN_STEPS:
        raise Skipped("a step is too slow for the range test; try smaller batches or inputs")
    to_fit, held_out = split(runner)
    scored = held_out[:SCORED_BATCHES] or to_fit[:SCORED_BATCHES]
    runner.reset()
    trials = Trials(configured, steps, loss_on(runner, scored), bool(held_out))
    warm_up = int(WARM_UP * steps) if runner.warms_up else 0

    def run_trial(lr: float) -> float:
        """Runs a trial unless a nearly equal one exists, and returns that trial's key."""
        for tried in trials.losses:
            if math.isclose(tried, lr, rel_tol=SAME_LR):
                return tried
        runner.reset()
        try:
            trials.peaks[lr] = train(runner, islice(cycle(to_fit), steps), lr, warm_up)
            trials.losses[lr] = loss_on(runner, scored)
        except (RuntimeError, ValueError):  # Some losses raise on the NaN of a diverged trial.
            trials.peaks[lr] = trials.losses[lr] = math.inf
        if trials.best == lr:
            trials.weights = copy.deepcopy(runner.module.state_dict())
        return lr

    run_trial(configured)
    first = FIRST_SGD_LR if uses_sgd(runner) else FIRST_ADAPTIVE_LR
    middle = min(
        range(len(LEARNING_RATES)), key=lambda at: abs(math.log(LEARNING_RATES[at] / first))
    )
    for rising, lrs in ((True, LEARNING_RATES[middle:]), (False, LEARNING_RATES[:middle][::-1])):
        for lr in map(run_trial, lrs):
            if is_far_enough(trials, lr, rising) or time.monotonic() > began + MAX_SECONDS:
                break
    runner.reset()
    return trials


def is_far_enough(trials: Trials, lr: float, rising: bool) -> bool:
    """Whether the search has passed the best learning rate and can stop in this direction."""
    past_best = lr > trials.best if rising else lr < trials.best
    too_high = rising and trials.losses[lr] > trials.start
    return past_best and (too_high or trials.learned) and trials.progress(lr) < MIN_PROGRESS
