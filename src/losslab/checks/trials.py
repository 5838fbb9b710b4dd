"""Short trainings from the same start: the range test, and weights that have learnt something."""

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import torch

from losslab.checks.lab import Lab, Skipped

STEPS, MIN_STEPS, SECONDS = 50, 8, 8  # for each rate; for all of them
USUAL_TRIALS = 9
RATES = [10 ** (half / 2) for half in range(-18, 5)]
FIRST_RATE = {True: 1e-3, False: 1e-2}  # by whether the optimizer scales its steps, as Adam does
SCORED_BATCHES, HELD_BACK = 4, 5
WARM_UP = 0.3  # of a trial, if the run has one
LEARNT = 0.05  # of the first loss
WORTH_GOING_ON = 0.5  # of the best fall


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

    def progress(self, rate: float) -> float:
        """As a share of the best trial's."""
        return (self.start - self.losses[rate]) / self.fall if self.fall > 0 else 0


def peak_rates(lab: Lab) -> list[float]:
    """A scheduler may have lowered each group's rate for the first step."""
    return [
        float(g.get("max_lr", g.get("initial_lr", g["lr"])))
        for g in lab.optimizer_states[0]["param_groups"]
    ]


def train(lab: Lab, batches: Iterable[Any], rate: float, warm_up: int = 0) -> float:
    """From the present weights. Returns the highest loss on the way."""
    [optimizer], highest = lab.trainer.optimizers, -math.inf
    peaks = peak_rates(lab)
    for number, batch in enumerate(batches, start=1):
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = (
                rate * (peak / peaks[0] if peaks[0] else 1) * min(1, number / max(1, warm_up))
            )

        def closure(batch: Any = batch) -> Any:
            optimizer.zero_grad()
            if (loss := lab.step(batch)) is not None:
                loss.backward()
                if limit := lab.trainer.gradient_clip_val:
                    lab.module.configure_gradient_clipping(
                        optimizer, limit, lab.trainer.gradient_clip_algorithm
                    )
            return loss

        loss: Any = optimizer.step(closure)
        if loss is not None and not loss.isfinite():
            return math.inf
        highest = highest if loss is None else max(highest, float(loss.detach()))
    return highest


@torch.no_grad()
def loss_on(lab: Lab, batches: list[Any]) -> float:
    """In training mode, as batch norm's statistics lag after so few steps."""
    torch.manual_seed(0)
    losses = [float(loss) for batch in batches if (loss := lab.step(batch)) is not None]
    mean = sum(losses) / max(1, len(losses))
    return mean if math.isfinite(mean) else math.inf


def trials_of(lab: Lab) -> Trials:
    lab.require_step()
    if not lab.module.automatic_optimization or len(lab.trainer.optimizers) != 1:
        raise Skipped("the module steps its own optimizers")
    if lab.first.loss is None or not (lab.first.loss.requires_grad and lab.first.loss.isfinite()):
        raise Skipped("the step gives no loss to train on")
    lab.trials = lab.trials or range_test(lab)
    return lab.trials


def split(lab: Lab) -> tuple[list[Any], list[Any]]:
    """Batches to train on, and every fifth to score on if there are enough."""
    if len(lab.train) < HELD_BACK:
        return lab.train, []
    fitted = [batch for number, batch in enumerate(lab.train) if number % HELD_BACK != 1]
    return fitted, lab.train[1::HELD_BACK]


def range_test(lab: Lab) -> Trials:
    """Goes up and down from a usual rate in steps of about three, until nothing more is learnt."""
    [optimizer] = lab.trainer.optimizers
    lab.reset()
    configured, began = peak_rates(lab)[0], time.monotonic()
    train(lab, lab.train[:1] * 2, 0)
    steps = min(STEPS, int(SECONDS / USUAL_TRIALS / ((time.monotonic() - began) / 2)))
    if steps < MIN_STEPS:
        raise Skipped("a step takes too long for a range test here: try smaller batches or inputs")
    fitted, held_back = split(lab)
    scored = held_back[:SCORED_BATCHES] or fitted[:SCORED_BATCHES]
    lab.reset()
    trials = Trials(configured, steps, loss_on(lab, scored), bool(held_back))

    def attempt(rate: float) -> float:
        rate = next((each for each in trials.losses if math.isclose(each, rate, rel_tol=0.1)), rate)
        if rate not in trials.losses:
            lab.reset()
            batches = islice(cycle(fitted), steps)
            try:
                trials.peaks[rate] = train(lab, batches, rate, int(WARM_UP * steps) * lab.warms_up)
                trials.losses[rate] = loss_on(lab, scored)
            except (
                RuntimeError,
                ValueError,
            ):  # as when a loss refuses the NaN that a rate has made
                trials.peaks[rate] = trials.losses[rate] = math.inf
            if trials.best == rate:
                trials.weights = copy.deepcopy(lab.module.state_dict())
        return rate

    attempt(configured)
    adaptive = not isinstance(optimizer, torch.optim.SGD)
    middle = min(range(len(RATES)), key=lambda at: abs(math.log(RATES[at] / FIRST_RATE[adaptive])))
    for rates in (RATES[middle:], RATES[middle - 1 :: -1]):
        for rate in map(attempt, rates):
            beyond = rate > trials.best if rates[0] < rates[1] else rate < trials.best
            learnt = trials.fall > LEARNT * abs(trials.start)
            too_high = trials.losses[rate] > trials.start and rates[0] < rates[1]
            if (
                beyond and (too_high or learnt) and trials.progress(rate) < WORTH_GOING_ON
            ) or time.monotonic() > began + 1.5 * SECONDS:
                break
    lab.reset()
    return trials
