"""Inputs or targets that are far from unit scale when they reach the model."""

from collections.abc import Iterator

from torch import Tensor

from losslab.check.batch_contents import tensors_in
from losslab.check.context import ProbeContext
from losslab.check.step_runner import size_of
from losslab.check.trace import VALUE_LOSSES
from losslab.curves.findings import Finding

LARGE, TINY = 20, 0.01  # as a root mean square
TINY_PEAK = 5 * TINY  # sparse inputs have a tiny mean too, but not a tiny highest value
EARLY_LAYERS = 9
TARGET_TO_OUTPUT = 10  # outputs that start within this factor of the targets were scaled on purpose
MAX_COLUMNS = 200  # more are pixels or the like, and no one of them is to blame
FIX = "Subtract the training data's mean and divide by its standard deviation"


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    for name, x in raw_inputs(ctx).items():
        if x.numel() > 1 and (evidence := far_from_unit(ctx, name, x.double())):
            yield Finding("unscaled_data", evidence, FIX)
            return
    for call in ctx.first.losses:
        ours, theirs = size_of(call.prediction), size_of(call.target)
        large = theirs > LARGE and theirs > TARGET_TO_OUTPUT * ours
        tiny = 0 < theirs < TINY / TARGET_TO_OUTPUT and ours > TARGET_TO_OUTPUT * theirs
        if call.name in VALUE_LOSSES and (large or tiny):
            evidence = (
                f"the targets have a size of {theirs:.3g}, "
                f"and the model's first outputs of {ours:.3g}"
            )
            yield Finding("unscaled_data", evidence, FIX)
            return


def raw_inputs(ctx: ProbeContext) -> dict[str, Tensor]:
    """The numbers that reach a weight without being normalised, by where they do."""
    layers = ctx.first.layers
    if entries := [each for each in layers if each.is_first and each.input.is_floating_point()]:
        return {f"the input of {e.name}": e.input for e in entries if "norm" not in e.function}
    # Numbers may have been joined to embeddings before any layer of their own. The batch's are
    # then judged, if an early layer does get large values.
    early = [each.input for each in layers[:EARLY_LAYERS] if each.input.is_floating_point()]
    if not any(x.abs().max() > LARGE for x in early):
        return {}
    given = [x for at, x in enumerate(tensors_in(ctx.train[0])) if at != ctx.target_place]
    floats = [x for x in given if x.is_floating_point()]
    return {f"input {number}": x for number, x in enumerate(floats)}


def far_from_unit(ctx: ProbeContext, name: str, x: Tensor) -> str | None:
    x = x.squeeze(-1).squeeze(-1) if x.dim() == 4 else x  # 1x1 pictures are rows of a table
    if not x.isfinite().all():
        return None
    if size_of(x) < TINY and 0 < x.abs().max() < TINY_PEAK:
        return f"{name} only runs from {x.min():.3g} to {x.max():.3g}"
    columns = x.reshape(-1, x.shape[-1] if x.dim() in (2, 3) else 1)
    sizes = columns.square().mean(0).sqrt()
    large = sizes > LARGE
    if not large.any():
        return None
    if not large.all() and len(sizes) < MAX_COLUMNS:
        worst = int(sizes.argmax())
        name, x = f"{ctx.column(worst, len(sizes))} of {name}", columns[:, worst]
    return f"{name} runs from {x.min():.3g} to {x.max():.3g}"
