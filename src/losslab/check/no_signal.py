"""Inputs that say nothing about the targets, to a model that can learn a batch by heart."""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import torch

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.check.trials import loss_on, split, train, uses_sgd
from losslab.curves.findings import Finding

SECONDS, MIN_STEPS, MAX_STEPS = 4, 150, 1500  # of the training that looks for a signal
ROUND = 50  # steps between two looks
SCORED_BATCHES, MIN_SAMPLES = 16, 50
SHUFFLES = 50
BEYOND_CHANCE, BEYOND_CHANCE_IN_VALIDATION = 4, 5  # standard deviations
BY_HEART, BY_HEART_STEPS = 0.6, 300  # one batch's loss must fall to this share within these steps
USUAL_SGD_RATE, USUAL_ADAPTIVE_RATE = 0.05, 0.003


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    trials = ctx.trials
    ctx.require_known_loss()
    fitted, held_back = split(ctx)
    held_back = held_back[:SCORED_BATCHES]
    val = ctx.val[:: max(1, len(ctx.val) // SCORED_BATCHES)]
    samples = sum(len(x) for x in ctx.inputs(held_back + val))
    if not held_back or samples < MIN_SAMPLES:
        raise Skipped("there are too few batches to hold some back")

    def has_signal() -> bool:
        return (
            advantage(ctx, held_back) > BEYOND_CHANCE
            or advantage(ctx, val) > BEYOND_CHANCE_IN_VALIDATION
        )

    ctx.reset(trials.weights)
    if has_signal():
        return
    # Not the best trial's rate: where there is nothing to learn, that is the one that did least.
    rate = max(trials.configured, USUAL_SGD_RATE if uses_sgd(ctx) else USUAL_ADAPTIVE_RATE)
    ctx.reset()
    batches, steps, deadline = cycle(fitted), 0, time.monotonic() + SECONDS
    while steps < MAX_STEPS and time.monotonic() < deadline:
        train(ctx, islice(batches, ROUND), rate)
        steps += ROUND
        if has_signal():
            return
    if steps < MIN_STEPS:
        raise Skipped(f"{steps} steps show no signal, and are too few to say that there is none")
    before, after = learn_by_heart(ctx, fitted[0], rate)
    evidence = (
        f"the model learns one batch by heart, from a loss of {before:.3g} to {after:.3g}. After "
        f"{steps} steps it fits {samples} other samples' targets no better than shuffled ones"
    )
    suggestion = "Check that inputs and targets are paired, and shuffled together"
    yield Finding("no_signal", evidence, suggestion)


def learn_by_heart(ctx: ProbeContext, batch: Any, rate: float) -> tuple[float, float]:
    """The loss before and after. If the model cannot, the data may not be to blame."""
    ctx.reset()
    before = loss_on(ctx, [batch])
    for _ in range(BY_HEART_STEPS // ROUND):
        train(ctx, [batch] * ROUND, rate)
        if (after := loss_on(ctx, [batch])) < BY_HEART * before:
            return before, after
    raise Skipped("the model learns neither the data nor one batch by heart")


def advantage(ctx: ProbeContext, batches: list[Any]) -> float:
    """How many standard deviations the loss lies below that for targets shuffled in each batch."""
    calls = [call for batch in batches for call in ctx.evaluate(batch).losses[:1]]
    if not calls:
        return 0

    def shuffled_loss() -> float:
        return sum(float(c.again(c.target[torch.randperm(len(c.target))])) for c in calls)

    true = sum(float(call.again(call.target)) for call in calls)
    shuffled = torch.tensor([shuffled_loss() for _ in range(SHUFFLES)])
    return float((shuffled.mean() - true) / (shuffled.std() + 1e-6 * abs(true)))
