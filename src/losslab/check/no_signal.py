"""Finds inputs that say nothing about the targets, although the model can memorise a batch."""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import torch

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.check.trials import loss_on, split, train, uses_sgd
from losslab.curves.findings import Finding

SECONDS, MIN_STEPS, MAX_STEPS = 4, 150, 1500  # limits on the training that looks for a signal
STEPS_PER_CHECK = 50
SCORED_BATCHES, MIN_SAMPLES = 16, 50
SHUFFLES = 50
MIN_Z_HELD_OUT, MIN_Z_VALIDATION = 4, 5  # A `z_score` above these counts as a signal.
# A batch is memorised if its loss falls to this fraction within this many steps.
MEMORISED, MEMORISE_STEPS = 0.6, 300
USUAL_SGD_LR, USUAL_ADAPTIVE_LR = 0.05, 0.003


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    trials = ctx.trials
    ctx.require_known_loss()
    to_fit, held_out = split(ctx)
    held_out = held_out[:SCORED_BATCHES]
    val = ctx.val[:: max(1, len(ctx.val) // SCORED_BATCHES)]
    samples = sum(len(x) for x in ctx.inputs(held_out + val))
    if not held_out or samples < MIN_SAMPLES:
        raise Skipped("there are too few batches to hold some out")

    def has_signal() -> bool:
        return z_score(ctx, held_out) > MIN_Z_HELD_OUT or z_score(ctx, val) > MIN_Z_VALIDATION

    ctx.reset(trials.weights)
    if has_signal():
        return
    # The best trial's learning rate is not used: when there is nothing to learn, the best trial
    # is simply the one that changed the weights least.
    lr = max(trials.configured, USUAL_SGD_LR if uses_sgd(ctx) else USUAL_ADAPTIVE_LR)
    ctx.reset()
    batches, steps, deadline = cycle(to_fit), 0, time.monotonic() + SECONDS
    while steps < MAX_STEPS and time.monotonic() < deadline:
        train(ctx, islice(batches, STEPS_PER_CHECK), lr)
        steps += STEPS_PER_CHECK
        if has_signal():
            return
    if steps < MIN_STEPS:
        raise Skipped(f"only {steps} steps fit in the time limit, too few to rule out a signal")
    before, after = memorise_batch(ctx, to_fit[0], lr)
    evidence = (
        f"The model can memorise one batch (loss {before:.3g} to {after:.3g}), but after {steps} "
        f"steps it predicts the targets of {samples} unseen samples no better than shuffled ones."
    )
    suggestion = "Check that each input is paired with its own target, also after shuffling."
    yield Finding("no_signal", evidence, suggestion)


def memorise_batch(ctx: ProbeContext, batch: Any, lr: float) -> tuple[float, float]:
    """The loss on one batch before and after overfitting it.

    Raises Skipped if that fails, because the model may then be at fault and not the data.
    """
    ctx.reset()
    before = loss_on(ctx, [batch])
    for _ in range(MEMORISE_STEPS // STEPS_PER_CHECK):
        train(ctx, [batch] * STEPS_PER_CHECK, lr)
        if (after := loss_on(ctx, [batch])) < MEMORISED * before:
            return before, after
    raise Skipped("the model cannot even memorise one batch, so the data cannot be judged")


def z_score(ctx: ProbeContext, batches: list[Any]) -> float:
    """How many standard deviations the loss lies below the loss for shuffled targets."""
    calls = [call for batch in batches for call in ctx.trace_in_eval_mode(batch).losses[:1]]
    if not calls:
        return 0

    def shuffled_loss() -> float:
        return sum(float(c.with_target(c.target[torch.randperm(len(c.target))])) for c in calls)

    true = sum(float(call.with_target(call.target)) for call in calls)
    shuffled = torch.tensor([shuffled_loss() for _ in range(SHUFFLES)])
    return float((shuffled.mean() - true) / (shuffled.std() + 1e-6 * abs(true)))
