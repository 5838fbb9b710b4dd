"""Finds activations that explode or vanish on their way through the untrained model."""

import math
from collections.abc import Iterator
from itertools import cycle, islice

from torch import Tensor

from losslab.check.batch_contents import as_float64
from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, rms
from losslab.check.trace import CLASS_LOSSES, VALUE_LOSSES, Trace
from losslab.check.trials import train
from losslab.curves.findings import Finding

EXPLODED = 100  # A layer's output has exploded once its root mean square (RMS) reaches this.
CONFIDENT = 8  # The initial cross-entropy may exceed that of a uniform guess by this much.
# These are fractions of the largest `spread` of any layer. Below GONE the signal has vanished.
# Below FAINT it has vanished unless a short training run restores it.
GONE, FAINT = 1e-6, 2e-3
DEAD = 0.9  # A layer is dead if over this fraction of its ReLU units are always zero.
# A sigmoid or tanh is saturated if over this fraction of its values lie this near its limits.
SATURATED, NEAR_END = 0.6, 0.01
MIN_ROWS = 16
RECOVERED = 10  # Training has restored the signal if the outputs' spread grows by this factor.
INIT = "Use default or He initialisation. In a deep model, add normalisation or skip connections."


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if not ctx.first_step.layers:
        raise Skipped("the step uses no weights")
    if evidence := dead_or_saturated_units(ctx.first_step):
        yield Finding("vanishing_signal", evidence, INIT)
    elif evidence := large_outputs(ctx.first_step) or overconfident_logits(ctx.first_step):
        yield Finding("exploding_signal", evidence, INIT)
    elif evidence := identical_units(ctx) or vanishing_spread(ctx):
        yield Finding("vanishing_signal", evidence, INIT)


def large_outputs(trace: Trace) -> str | None:
    if "norm" in trace.layers[0].function:
        return None
    target_sizes = [rms(call.target) for call in trace.losses if call.name in VALUE_LOSSES]
    limit = EXPLODED * max([1, *target_sizes])
    for layer in trace.layers:
        size = rms(layer.output)
        if size >= limit or math.isnan(size):
            return f"Before any training, the output of {layer.name} has an RMS of {size:.3g}."
    return None


def overconfident_logits(trace: Trace) -> str | None:
    for call in trace.losses:
        if call.name in (*CLASS_LOSSES, "binary_cross_entropy_with_logits"):
            guess = math.log(call.prediction.shape[1] if call.name in CLASS_LOSSES else 2)
            loss, size = float(call.with_target(call.target).detach()), rms(call.prediction)
            if loss > guess + CONFIDENT and size > CONFIDENT / 2:
                return (
                    f"The initial logits from {trace.layers[-1].name} have an RMS of {size:.3g}, "
                    f"so the loss is {loss:.3g} where a uniform guess would give {guess:.3g}."
                )
    return None


def dead_or_saturated_units(trace: Trace) -> str | None:
    for after, kind, y in trace.activations:
        if y.dim() < 2 or y.numel() < MIN_ROWS * y.shape[-1] or after == trace.layers[-1].name:
            continue
        if kind == "relu":
            units = y.movedim(1, -1) if y.dim() > 3 else y  # An image's units are its channels.
            fraction = (units.flatten(0, -2).amax(0) <= 0).float().mean()
            if fraction > DEAD:
                return f"{fraction:.0%} of the ReLU units after {after} are zero for every sample."
        else:
            lower_end = -1 if kind == "tanh" else 0
            fraction = ((y < lower_end + NEAR_END) | (y > 1 - NEAR_END)).float().mean()
            if fraction > SATURATED:
                return f"{fraction:.0%} of the {kind} values after {after} are saturated."
    return None


def identical_units(ctx: ProbeContext) -> str | None:
    matrices = {n: w for n, w in ctx.module.named_parameters() if w.dim() > 1 and w.requires_grad}
    for name, weight in list(matrices.items())[:-1]:
        constant = len(weight) > 1 and weight.shape[1] > 1 and weight.min() == weight.max()
        # Zeros are allowed because residual branches often end in them. Where they do harm,
        # `vanishing_spread` reports it.
        if constant and weight.any() and name in ctx.first_step.used:
            value = weight.max()
            return f"Every value of {name} starts at {value:.3g}, so its units can never differ."
    return None


def spread(x: Tensor) -> float:
    """How much the samples differ: the standard deviation over the batch, as an RMS over units."""
    return float(as_float64(x).std(0).square().mean().sqrt()) if len(x) > 1 else math.nan


def vanishing_spread(ctx: ProbeContext) -> str | None:
    """Evidence that different samples give almost the same activations in the last layers."""
    # Eval mode removes dropout's noise. It is not used with batch norm, because an untrained
    # batch norm does not normalise in eval mode.
    trace = ctx.first_step
    has_batch_norm = any("batch_norm" in each.function for each in trace.layers)
    if ctx.module.automatic_optimization and not has_batch_norm:
        trace = ctx.trace_in_eval_mode(ctx.train[0])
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
    if not faded or (last / highest > GONE and recovers_in_training(ctx)):
        return None
    later = range(spreads.index(highest), len(layers))
    faint = next(layers[at] for at in later if spreads[at] < FAINT * highest)
    return (
        f"By layer {faint.name}, different inputs give almost the same activations. "
        f"Their spread falls from {highest:.2g} to {last:.2g} at {layers[-1].name}."
    )


def recovers_in_training(ctx: ProbeContext) -> bool:
    """Whether a short run at the configured learning rate makes the samples' outputs differ."""
    trials = ctx.trials
    ctx.reset()
    train(ctx, islice(cycle(ctx.train), trials.steps), trials.configured)
    before, after = ctx.first_step.prediction, ctx.trace_in_eval_mode(ctx.train[0]).prediction
    ctx.reset()
    if before is None or after is None:
        return True
    return spread(after) > max(RECOVERED * spread(before.detach()), FAINT)
