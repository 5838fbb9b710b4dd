"""Inputs that say nothing about the targets, to a model that can learn a batch by heart."""

import time
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import torch

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, Skipped
from losslab.checks.trials import loss_on, split, train, trials_of

SECONDS, MIN_STEPS, MAX_STEPS, ROUND = 4, 150, 1500, 50
SCORED_BATCHES, MIN_SAMPLES = 16, 50
SHUFFLES = 50
BEYOND_CHANCE, BEYOND_CHANCE_IN_VALIDATION = 4, 5  # standard deviations
BY_HEART, BY_HEART_STEPS = 0.6, 300  # of the first loss
USUAL_RATE = {True: 0.05, False: 0.003}  # by whether the optimizer is SGD


def probe(lab: Lab) -> Iterator[Finding]:
    trials, (fitted, held_back) = trials_of(lab), split(lab)
    if not lab.first.losses:
        raise Skipped("the loss is none of torch's, nor a difference from the targets")
    held_back, val = held_back[:SCORED_BATCHES], lab.val[:: max(1, len(lab.val) // SCORED_BATCHES)]
    samples = sum(len(x) for x in lab.inputs(held_back + val))
    if not held_back or samples < MIN_SAMPLES:
        raise Skipped("there are too few batches to hold some back")

    def has_signal() -> bool:
        return (
            advantage(lab, held_back) > BEYOND_CHANCE
            or advantage(lab, val) > BEYOND_CHANCE_IN_VALIDATION
        )

    lab.reset(trials.weights)
    if has_signal():
        return
    # Where there is nothing to learn, the best trial is the one that did least.
    rate = max(
        trials.configured, USUAL_RATE[isinstance(lab.trainer.optimizers[0], torch.optim.SGD)]
    )
    lab.reset()
    batches, steps, deadline = cycle(fitted), 0, time.monotonic() + SECONDS
    while steps < MAX_STEPS and time.monotonic() < deadline:
        train(lab, islice(batches, ROUND), rate)
        steps += ROUND
        if has_signal():
            return
    if steps < MIN_STEPS:
        raise Skipped(f"{steps} steps show no signal, and are too few to say that there is none")
    lab.reset()
    before = loss_on(lab, fitted[:1])
    for _ in range(BY_HEART_STEPS // ROUND):
        train(lab, fitted[:1] * ROUND, rate)
        if (after := loss_on(lab, fitted[:1])) < BY_HEART * before:
            evidence = (
                f"the model learns one batch by heart, from a loss of {before:.3g} to {after:.3g}. After "
                f"{steps} steps it fits {samples} other samples' targets no better than shuffled ones"
            )
            yield Finding(
                "no_signal",
                evidence,
                "Check that inputs and targets are paired, and shuffled together",
            )
            return
    raise Skipped("the model learns neither the data nor one batch by heart")


def advantage(lab: Lab, batches: list[Any]) -> float:
    """How many standard deviations the loss lies below that for targets shuffled in each batch."""
    calls = [call for batch in batches for call in lab.evaluate(batch).losses[:1]]
    if not calls:
        return 0
    true = sum(float(call.again(call.target)) for call in calls)
    shuffled = torch.tensor(
        [
            sum(float(c.again(c.target[torch.randperm(len(c.target))])) for c in calls)
            for _ in range(SHUFFLES)
        ]
    )
    return float((shuffled.mean() - true) / (shuffled.std() + 1e-6 * abs(true)))
