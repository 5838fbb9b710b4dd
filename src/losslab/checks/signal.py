"""A signal that grows or fades on its way through the untrained model."""

import math
from collections.abc import Iterator
from itertools import cycle, islice

from torch import Tensor

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, Skipped, size_of
from losslab.checks.trace import (
    CLASS_LOSSES,
    VALUE_LOSSES,
    Trace,
)
from losslab.checks.trials import train, trials_of

EXPLODED = 100  # the size of a layer's output
CONFIDENT = 8  # how far the first cross-entropy may lie above that of a guess
GONE, FAINT = 1e-6, 2e-3  # what is left of the differences between samples at the last layer
DEAD, SATURATED, NEAR_END = 0.9, 0.6, 0.01
MIN_ROWS = 16
REVIVED = 10  # times the outputs' first spread
INIT = "Use torch's default or He's initialisation, and normalisation or skip connections in a deep stack"


def probe(lab: Lab) -> Iterator[Finding]:
    lab.require_step()
    if not lab.first.layers:
        raise Skipped("the step uses no weights")
    if evidence := stuck_units(lab.first):
        yield Finding("vanishing_signal", evidence, INIT)
    elif evidence := exploding(lab):
        yield Finding("exploding_signal", evidence, INIT)
    elif evidence := alike_units(lab) or fading(lab):
        yield Finding("vanishing_signal", evidence, INIT)


def exploding(lab: Lab) -> str | None:
    losses = lab.first.losses
    limit = EXPLODED * max(
        [1, *(size_of(call.target) for call in losses if call.name in VALUE_LOSSES)]
    )
    for layer in lab.first.layers:
        if (
            not (size := size_of(layer.output)) < limit
            and "norm" not in lab.first.layers[0].function
        ):
            return f"before any training, the output of {layer.name} has a size of {size:.3g}"
    for call in losses:
        if call.name in ("cross_entropy", "nll_loss", "binary_cross_entropy_with_logits"):
            guess = math.log(call.prediction.shape[1] if call.name in CLASS_LOSSES else 2)
            loss = float(call.again(call.target).detach())
            if guess + CONFIDENT < loss and size_of(call.prediction) > CONFIDENT / 2:
                last = lab.first.layers[-1].name
                return f"{last} starts with scores of size {size_of(call.prediction):.3g}, so the loss is {loss:.3g} where a guess has {guess:.3g}"
    return None


def stuck_units(trace: Trace) -> str | None:
    for after, kind, y in trace.activations:
        if y.dim() < 2 or y.numel() < MIN_ROWS * y.shape[-1] or after == trace.layers[-1].name:
            continue
        units = y.movedim(1, -1) if y.dim() > 3 else y
        if kind == "relu":
            if (share := (units.flatten(0, -2).amax(0) <= 0).float().mean()) > DEAD:
                return f"{share:.0%} of the ReLU units after {after} are zero for every sample"
        elif (
            share := ((y > 1 - NEAR_END) | (y < NEAR_END - (kind == "tanh"))).float().mean()
        ) > SATURATED:
            return f"{share:.0%} of the {kind} values after {after} are saturated"
    return None


def alike_units(lab: Lab) -> str | None:
    matrices = {n: w for n, w in lab.module.named_parameters() if w.dim() > 1 and w.requires_grad}
    for name, weight in list(matrices.items())[:-1]:
        constant = len(weight) > 1 and weight.shape[1] > 1 and weight.min() == weight.max()
        # Zeros are a usual start for the end of a branch, and `fading` finds the others.
        if constant and weight.any() and name in lab.first.used:
            return (
                f"every value of {name} starts as {weight.max():.3g}, so its units can never differ"
            )
    return None


def spread(x: Tensor) -> float:
    return float(x.double().std(0).square().mean().sqrt()) if len(x) > 1 else math.nan


def fading(lab: Lab) -> str | None:
    trace = (
        lab.evaluate(lab.train[0])
        if not any("batch_norm" in each.function for each in lab.first.layers)
        and lab.module.automatic_optimization
        else lab.first
    )
    count = len(lab.inputs(lab.train)[0])
    layers = [
        each
        for each in trace.layers
        if each.has_matrix and each.input.is_floating_point() and len(each.input) % count == 0
    ]
    spreads = [spread(layer.input) for layer in layers]
    if (
        len(layers) < 2
        or not (highest := max(spreads)) > 0
        or not (left := spreads[-1] / highest) < FAINT
    ):
        return None
    if left > GONE and learns_all_the_same(lab):
        return None
    where = next(
        layer.name
        for layer, each in list(zip(layers, spreads, strict=True))[spreads.index(highest) :]
        if each < FAINT * highest
    )
    return f"samples differ by {highest:.2g} at first, hardly at {where}, and by {spreads[-1]:.2g} at {layers[-1].name}"


def learns_all_the_same(lab: Lab) -> bool:
    """At the configured rate, by making its outputs differ."""
    trials = trials_of(lab)
    lab.reset()
    train(lab, islice(cycle(lab.train), trials.steps), trials.configured)
    before, after = lab.first.prediction, lab.evaluate(lab.train[0]).prediction
    lab.reset()
    return (
        before is None
        or after is None
        or spread(after) > max(REVIVED * spread(before.detach()), FAINT)
    )
