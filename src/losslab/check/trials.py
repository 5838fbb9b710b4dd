"""Short trainings from the same start: the range test, and weights that have learnt something."""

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

STEPS, MIN_STEPS = 50, 8  # of one trial
SECONDS, USUAL_TRIALS = 8, 9  # trials are shortened so that this many fit in this time
MAX_SECONDS = 1.5 * SECONDS
RATES = [10 ** (half / 2) for half in range(-18, 5)]
FIRST_SGD_RATE, FIRST_ADAPTIVE_RATE = 1e-2, 1e-3
SAME_RATE = 0.1  # rates within this share of each other need only one trial
SCORED_BATCHES = 4
HELD_BACK = 5  # one batch in this many
WARM_UP = 0.3  # the share of a trial that warms up, if the run does
LEARNT = 0.05  # a fall by this share of the first loss counts as learning
WORTH_GOING_ON = 0.5  # past the best rate, the share of its fall that a trial must still achieve


@dataclass
class Trials:
    configured: float
    steps: int
    start: float  # the loss before any step
    held_back: bool  # whether it is scored on batches that the trials do not train on
    losses: dict[float, float] = field(default_factory=dict)  # rate -> the loss after its trial
    peaks: dict[float, float] = field(default_factory=dict)  # rate -> the highest on the way
    weights: Any = None  # after the best trial

    @property
    def best(self) -> float:
        return min(self.losses, key=self.losses.__getitem__)

    @property
    def fall(self) -> float:
        return self.start - self.losses[self.best]

    @property
    def learnt(self) -> bool:
        return self.fall > LEARNT * abs(self.start)

    def progress(self, rate: float) -> float:
        """As a share of the best trial's."""
        return (self.start - self.losses[rate]) / self.fall if self.fall > 0 else 0


def peak_rates(runner: StepRunner) -> list[float]:
    """A scheduler may have lowered each group's rate for the first step."""
    groups = runner.optimizer_states[0]["param_groups"]
    return [float(group.get("max_lr", group.get("initial_lr", group["lr"]))) for group in groups]


def uses_sgd(runner: StepRunner) -> bool:
    """Other optimizers are taken to scale their steps, as Adam does, and so to want lower rates."""
    return isinstance(runner.trainer.optimizers[0], torch.optim.SGD)


def train(runner: StepRunner, batches: Iterable[Any], rate: float, warm_up: int = 0) -> float:
    """From the present weights. Returns the highest loss on the way."""
    [optimizer] = runner.trainer.optimizers
    peaks = peak_rates(runner)
    shares = [peak / peaks[0] if peaks[0] else 1 for peak in peaks]  # groups keep their ratios
    highest = -math.inf
    for number, batch in enumerate(batches, start=1):
        warmed = min(1, number / max(1, warm_up))
        for group, share in zip(optimizer.param_groups, shares, strict=True):
            group["lr"] = rate * share * warmed
        loss: Any = optimizer.step(partial(backward, runner, batch))
        if loss is None:
            continue
        if not loss.isfinite():
            return math.inf
        highest = max(highest, float(loss.detach()))
    return highest


def backward(runner: StepRunner, batch: Any) -> Any:
    """The optimizer's closure: fills the gradients, and returns the loss."""
    [optimizer] = runner.trainer.optimizers
    optimizer.zero_grad()
    if (loss := runner.step(batch)) is not None:
        loss.backward()
        if limit := runner.trainer.gradient_clip_val:
            algorithm = runner.trainer.gradient_clip_algorithm
            runner.module.configure_gradient_clipping(optimizer, limit, algorithm)
    return loss


@torch.no_grad()
def loss_on(runner: StepRunner, batches: list[Any]) -> float:
    """In training mode, as batch norm's statistics lag after so few steps."""
    torch.manual_seed(0)
    losses = [float(loss) for batch in batches if (loss := runner.step(batch)) is not None]
    mean = sum(losses) / max(1, len(losses))
    return mean if math.isfinite(mean) else math.inf


def require_trainable(runner: StepRunner) -> None:
    runner.require_step()
    if not runner.module.automatic_optimization or len(runner.trainer.optimizers) != 1:
        raise Skipped("the module steps its own optimizers")
    if runner.first.loss is None or not (
        runner.first.loss.requires_grad and runner.first.loss.isfinite()
    ):
        raise Skipped("the step gives no loss to train on")


def split(runner: StepRunner) -> tuple[list[Any], list[Any]]:
    """Batches to train on, and every fifth to score on if there are enough."""
    if len(runner.train) < HELD_BACK:
        return runner.train, []
    fitted = [batch for number, batch in enumerate(runner.train) if number % HELD_BACK != 1]
    return fitted, runner.train[1::HELD_BACK]


def range_test(runner: StepRunner) -> Trials:
    """Goes up and down from a usual rate in steps of about three, until nothing more is learnt."""
    require_trainable(runner)
    runner.reset()
    configured, began = peak_rates(runner)[0], time.monotonic()
    train(runner, runner.train[:1] * 2, rate=0)  # only to time it
    step_seconds = (time.monotonic() - began) / 2
    steps = min(STEPS, int(SECONDS / USUAL_TRIALS / step_seconds))
    if steps < MIN_STEPS:
        raise Skipped("a step takes too long for a range test here: try smaller batches or inputs")
    fitted, held_back = split(runner)
    scored = held_back[:SCORED_BATCHES] or fitted[:SCORED_BATCHES]
    runner.reset()
    trials = Trials(configured, steps, loss_on(runner, scored), bool(held_back))
    warm_up = int(WARM_UP * steps) if runner.warms_up else 0

    def attempt(rate: float) -> float:
        """Returns the rate whose trial stands for this one."""
        for tried in trials.losses:
            if math.isclose(tried, rate, rel_tol=SAME_RATE):
                return tried
        runner.reset()
        try:
            trials.peaks[rate] = train(runner, islice(cycle(fitted), steps), rate, warm_up)
            trials.losses[rate] = loss_on(runner, scored)
        except (RuntimeError, ValueError):  # a loss may refuse the NaN that a rate has made
            trials.peaks[rate] = trials.losses[rate] = math.inf
        if trials.best == rate:
            trials.weights = copy.deepcopy(runner.module.state_dict())
        return rate

    attempt(configured)
    first = FIRST_SGD_RATE if uses_sgd(runner) else FIRST_ADAPTIVE_RATE
    middle = min(range(len(RATES)), key=lambda at: abs(math.log(RATES[at] / first)))
    for rising, rates in ((True, RATES[middle:]), (False, RATES[:middle][::-1])):
        for rate in map(attempt, rates):
            if is_far_enough(trials, rate, rising) or time.monotonic() > began + MAX_SECONDS:
                break
    runner.reset()
    return trials


def is_far_enough(trials: Trials, rate: float, rising: bool) -> bool:
    past_best = rate > trials.best if rising else rate < trials.best
    too_high = rising and trials.losses[rate] > trials.start
    return past_best and (too_high or trials.learnt) and trials.progress(rate) < WORTH_GOING_ON
