"""An output that depends on other samples, or in a causal model on later positions."""

from collections.abc import Iterator

import torch
from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, size_of
from losslab.check.trace import Trace, same_values
from losslab.curves.findings import Finding

CHANGED = 1e-4  # of the outputs' size
MIN_SAMPLES, MIN_LENGTH = 3, 6
SLACK = 1.5  # times the share of the outputs that one sample owns
FUTURE = 0.25  # the share of a sequence, at its end, that is changed
FUTURE_SLACK = 0.15  # the share of the outputs that may change beyond that
CHECK_AXES = "Check batch_first, each softmax's or mean's axis, and each view"
BE_CAUSAL = "Mask attention causally, and use no layer that looks ahead"


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    try:  # an untrained model may ignore its context
        ctx.reset(ctx.trials.weights)
    except Skipped:
        ctx.reset()
    batch, x = ctx.train[0], ctx.inputs(ctx.train)[0]
    if len(x) < MIN_SAMPLES:
        raise Skipped("a batch has too few samples")
    plain = ctx.evaluate(batch)
    if plain.prediction is None or plain.prediction.shape == (len(x), len(x)):
        raise Skipped("there is no output for each sample, or one for each pair")

    def spread_of(changed: Tensor, allowed: float) -> str | None:
        """The first layer whose outputs change beyond that share, if the model's do."""
        trace = ctx.evaluate(ctx.with_input(batch, changed))
        if trace.error or share_changed(plain.prediction, trace.prediction) <= allowed:
            return None
        pairs = zip(plain.layers, trace.layers, strict=False)
        spreading = (a.name for a, b in pairs if share_changed(a.output, b.output) > allowed)
        return next(spreading, "the output")

    for index in (0, -1):
        changed = x.clone()
        changed[index] = different(x[index], x)
        if layer := spread_of(changed, SLACK / len(x)):
            evidence = "changing one sample of a batch changes the others' outputs too"
            yield Finding("samples_mixed", f"{evidence}, from {layer} on", CHECK_AXES)
            return
    if predicts_the_next(plain, x):
        length = x.shape[1]
        start = length - max(2, int(FUTURE * length))
        changed = x.clone()
        changed[:, start:] = different(x[:, start:], x)
        if layer := spread_of(changed, 1 - start / length + FUTURE_SLACK):
            evidence = (
                f"the targets are the next inputs, and positions from {start} on change earlier "
                f"outputs, from {layer} on"
            )
            yield Finding("samples_mixed", evidence, BE_CAUSAL)


def different(part: Tensor, x: Tensor) -> Tensor:
    if x.is_floating_point():
        return part + 2 * x.std() * torch.randn_like(part)
    others = x.flatten()[torch.randint(x.numel(), part.shape, device=x.device)]
    return torch.where(others == part, x.max(), others)


def share_changed(one: Tensor | None, other: Tensor | None) -> float:
    if one is None or other is None or one.shape != other.shape:
        return 0
    return float(((one - other).abs() > CHANGED * size_of(one)).float().mean())


def predicts_the_next(trace: Trace, x: Tensor) -> bool:
    if x.dim() < 2 or x.shape[1] < MIN_LENGTH or not trace.losses:
        return False
    y = trace.losses[0].target
    if y.numel() == x.numel():
        return same_values(y.reshape(x.shape)[:, :-1], x[:, 1:])
    return same_values(y, x[:, 1:])
