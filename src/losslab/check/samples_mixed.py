"""Finds outputs that depend on other samples or, in a causal model, on later positions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, rms
from losslab.check.trace import Trace, same_values
from losslab.curves.findings import Finding

CHANGED = 1e-4  # An output has changed if it moves by this fraction of the outputs' RMS.
MIN_SAMPLES, MIN_LENGTH = 3, 6
SLACK = 1.5  # Changing one of n samples may change a fraction SLACK / n of the outputs.
FUTURE = 0.25  # The test for causality changes this fraction of each sequence, at its end.
FUTURE_SLACK = 0.15  # This further fraction of the outputs may change in that test.
CHECK_AXES = "Check batch_first, the dim of each softmax or mean, and each view or reshape."
BE_CAUSAL = "Use a causal attention mask, and no layer that sees later positions."


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    try:  # Trained weights are preferred, because an untrained model may ignore its context.
        ctx.reset(ctx.trials.weights)
    except Skipped:
        ctx.reset()
    batch, x = ctx.train[0], ctx.inputs(ctx.train)[0]
    if len(x) < MIN_SAMPLES:
        raise Skipped("a batch has too few samples")
    original = ctx.trace_in_eval_mode(batch)
    if original.prediction is None or original.prediction.shape == (len(x), len(x)):
        raise Skipped("the model has no per-sample output, or compares pairs of samples")

    def first_mixing_layer(changed: Tensor, allowed: float) -> str | None:
        """The first layer where over `allowed` of the outputs change, if the prediction's do."""
        trace = ctx.trace_in_eval_mode(ctx.with_input(batch, changed))
        if trace.error or fraction_changed(original.prediction, trace.prediction) <= allowed:
            return None
        pairs = zip(original.layers, trace.layers, strict=False)
        mixing = (a.name for a, b in pairs if fraction_changed(a.output, b.output) > allowed)
        return next(mixing, "the output")

    for index in (0, -1):
        changed = x.clone()
        changed[index] = perturbed(x[index], x)
        if layer := first_mixing_layer(changed, SLACK / len(x)):
            evidence = "Changing one sample changes the outputs of the other samples in its batch"
            yield Finding("samples_mixed", f"{evidence}, starting at {layer}.", CHECK_AXES)
            return
    if predicts_next_input(original, x):
        length = x.shape[1]
        start = length - max(2, int(FUTURE * length))
        changed = x.clone()
        changed[:, start:] = perturbed(x[:, start:], x)
        if layer := first_mixing_layer(changed, 1 - start / length + FUTURE_SLACK):
            evidence = (
                f"The model predicts the next input, but can see it: changing positions {start} "
                f"and later changes earlier outputs, starting at {layer}."
            )
            yield Finding("samples_mixed", evidence, BE_CAUSAL)


def perturbed(part: Tensor, x: Tensor) -> Tensor:
    """A randomly altered copy of `part`, with values on the scale of the whole input `x`."""
    if x.is_floating_point():
        return part + 2 * x.std() * torch.randn_like(part)
    others = x.flatten()[torch.randint(x.numel(), part.shape, device=x.device)]
    return torch.where(others == part, x.max(), others)


def fraction_changed(one: Tensor | None, other: Tensor | None) -> float:
    if one is None or other is None or one.shape != other.shape:
        return 0
    return float(((one - other).abs() > CHANGED * rms(one)).float().mean())


def predicts_next_input(trace: Trace, x: Tensor) -> bool:
    """Whether the targets are the inputs shifted by one position, as in a language model."""
    if x.dim() < 2 or x.shape[1] < MIN_LENGTH or not trace.losses:
        return False
    y = trace.losses[0].target
    if y.numel() == x.numel():
        return same_values(y.reshape(x.shape)[:, :-1], x[:, 1:])
    return same_values(y, x[:, 1:])
