"""A signal that grows or fades on its way through the untrained model."""

import math
from collections.abc import Iterator
from itertools import cycle, islice

from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, size_of
from losslab.check.trace import CLASS_LOSSES, VALUE_LOSSES, Trace
from losslab.check.trials import train
from losslab.curves.findings import Finding

EXPLODED = 100  # the size of a layer's output
CONFIDENT = 8  # how far the first cross-entropy may lie above that of a guess
GONE, FAINT = 1e-6, 2e-3  # what is left of the differences between samples at the last layer
DEAD = 0.9  # the share of a layer's ReLU units that are always zero
SATURATED, NEAR_END = 0.6, 0.01  # this share of a sigmoid's or tanh's values lies this near an end
MIN_ROWS = 16
REVIVED = 10  # a short training must multiply the spread of the outputs by this
INIT = "Use torch's default or He's initialisation, and normalisation or skip connections in a deep stack"


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if not ctx.first.layers:
        raise Skipped("the step uses no weights")
    if evidence := stuck_units(ctx.first):
        yield Finding("vanishing_signal", evidence, INIT)
    elif evidence := large_outputs(ctx.first) or confident_scores(ctx.first):
        yield Finding("exploding_signal", evidence, INIT)
    elif evidence := alike_units(ctx) or fading(ctx):
        yield Finding("vanishing_signal", evidence, INIT)


def large_outputs(trace: Trace) -> str | None:
    if "norm" in trace.layers[0].function:
        return None
    target_sizes = [size_of(call.target) for call in trace.losses if call.name in VALUE_LOSSES]
    limit = EXPLODED * max([1, *target_sizes])
    for layer in trace.layers:
        size = size_of(layer.output)
        if size >= limit or math.isnan(size):
            return f"before any training, the output of {layer.name} has a size of {size:.3g}"
    return None


def confident_scores(trace: Trace) -> str | None:
    for call in trace.losses:
        if call.name in (*CLASS_LOSSES, "binary_cross_entropy_with_logits"):
            guess = math.log(call.prediction.shape[1] if call.name in CLASS_LOSSES else 2)
            loss, size = float(call.again(call.target).detach()), size_of(call.prediction)
            if loss > guess + CONFIDENT and size > CONFIDENT / 2:
                return (
                    f"{trace.layers[-1].name} starts with scores of size {size:.3g}, "
                    f"so the loss is {loss:.3g} where a guess has {guess:.3g}"
                )
    return None


def stuck_units(trace: Trace) -> str | None:
    for after, kind, y in trace.activations:
        if y.dim() < 2 or y.numel() < MIN_ROWS * y.shape[-1] or after == trace.layers[-1].name:
            continue
        if kind == "relu":
            units = y.movedim(1, -1) if y.dim() > 3 else y  # a picture's are its channels
            share = (units.flatten(0, -2).amax(0) <= 0).float().mean()
            if share > DEAD:
                return f"{share:.0%} of the ReLU units after {after} are zero for every sample"
        else:
            lower_end = -1 if kind == "tanh" else 0
            share = ((y < lower_end + NEAR_END) | (y > 1 - NEAR_END)).float().mean()
            if share > SATURATED:
                return f"{share:.0%} of the {kind} values after {after} are saturated"
    return None


def alike_units(ctx: ProbeContext) -> str | None:
    matrices = {n: w for n, w in ctx.module.named_parameters() if w.dim() > 1 and w.requires_grad}
    for name, weight in list(matrices.items())[:-1]:
        constant = len(weight) > 1 and weight.shape[1] > 1 and weight.min() == weight.max()
        # Zeros are a usual start for the end of a branch, and `fading` finds the others.
        if constant and weight.any() and name in ctx.first.used:
            value = weight.max()
            return f"every value of {name} starts as {value:.3g}, so its units can never differ"
    return None


def spread(x: Tensor) -> float:
    return float(x.double().std(0).square().mean().sqrt()) if len(x) > 1 else math.nan


def fading(ctx: ProbeContext) -> str | None:
    # Evaluation mode takes out dropout's noise, but an untrained batch norm does nothing in it.
    trace = ctx.first
    has_batch_norm = any("batch_norm" in each.function for each in trace.layers)
    if ctx.module.automatic_optimization and not has_batch_norm:
        trace = ctx.evaluate(ctx.train[0])
    count = len(ctx.inputs(ctx.train)[0])
    layers = [
        each
        for each in trace.layers
        if each.has_matrix and each.input.is_floating_point() and len(each.input) % count == 0
    ]
    if len(layers) < 2:
        return None
    spreads = [spread(layer.input) for layer in layers]
    highest, last = max(spreads), spreads[-1]
    faded = highest > 0 and last / highest < FAINT
    if not faded or (last / highest > GONE and learns_all_the_same(ctx)):
        return None
    later = range(spreads.index(highest), len(layers))
    faint = next(layers[at] for at in later if spreads[at] < FAINT * highest)
    return (
        f"samples differ by {highest:.2g} at first, hardly at {faint.name}, "
        f"and by {last:.2g} at {layers[-1].name}"
    )


def learns_all_the_same(ctx: ProbeContext) -> bool:
    """Whether a short training at the configured rate makes the outputs differ between samples."""
    trials = ctx.trials
    ctx.reset()
    train(ctx, islice(cycle(ctx.train), trials.steps), trials.configured)
    before, after = ctx.first.prediction, ctx.evaluate(ctx.train[0]).prediction
    ctx.reset()
    if before is None or after is None:
        return True
    return spread(after) > max(REVIVED * spread(before.detach()), FAINT)
