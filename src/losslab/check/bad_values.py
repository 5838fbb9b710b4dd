"""Values that no model can take: NaN cells, and labels or tokens out of range."""

from collections.abc import Iterator
from typing import Any

from losslab.check.batch_contents import tensors_in
from losslab.check.context import ProbeContext
from losslab.check.step_runner import joined, size_of
from losslab.check.trace import BINARY_LOSSES, CLASS_LOSSES, Trace, same_values
from losslab.curves.findings import Finding

OVERFLOWING = 1e4  # outputs this large are the signal probe's business


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    for split, batches in (("train", ctx.train), ("validation", ctx.val)):
        if evidence := not_finite(ctx, split, batches):
            yield Finding("bad_values", evidence, "Fill or drop such cells before they are batched")
            return
    if evidence := labels_out_of_range(ctx) or tokens_out_of_range(ctx):
        yield Finding("bad_values", evidence, "Number them from 0, or make the layer that large")
    elif evidence := made_by_step(ctx.first):
        yield Finding("bad_values", evidence, "Keep that function's argument in its range")


def made_by_step(trace: Trace) -> str | None:
    if not trace.first_nan or trace.has_finite_loss:
        return None
    outputs = [layer.output for layer in trace.layers if layer.output.isfinite().all()]
    if any(size_of(output) >= OVERFLOWING for output in outputs):
        return None
    return f"the batch is finite, and the step's first NaN or infinity comes from {trace.first_nan}"


def not_finite(ctx: ProbeContext, split: str, batches: list[Any]) -> str | None:
    before = 0  # samples in the earlier batches
    for batch in batches:
        for place, x in enumerate(tensors_in(batch)):
            # A mask may hold minus infinity on purpose.
            is_data = place in (ctx.input_place, ctx.target_place)
            bad = ~x.isfinite() if is_data else x.isnan()
            if not x.dim() or not bad.any():
                continue
            if ctx.trace(batch).has_finite_loss:
                return None  # the step deals with them
            where = tuple(bad.nonzero()[0].tolist())
            what = "the target" if place == ctx.target_place else "the input"
            if x.dim() in (2, 3):
                what += f"'s {ctx.column(where[-1], x.shape[-1])}"
            return f"{what} is {x[where].item()} in {split} sample {before + where[0]}, as loaded"
        before += len(tensors_in(batch)[ctx.input_place])
    return None


def labels_out_of_range(ctx: ProbeContext) -> str | None:
    for call in ctx.first.losses:
        shape = call.prediction.shape
        if call.name in CLASS_LOSSES and not call.target.is_floating_point() and len(shape) > 1:
            top = shape[1] - 1
        elif call.name in BINARY_LOSSES:
            top = 1
        else:
            continue
        targets = [call.target]
        if ctx.target_place is not None and same_values(call.target, ctx.targets(ctx.train)[0]):
            targets = ctx.targets(ctx.train + ctx.val)
        values = joined(targets)
        bad = values[((values < 0) | (values > top)) & (values != call.ignored)]
        if top and len(bad):
            return (
                f"{len(bad)} labels, such as {bad[0].item():g}, lie outside the 0 to {top} "
                f"that {call.name} takes here"
            )
    return None


def tokens_out_of_range(ctx: ProbeContext) -> str | None:
    batches = ctx.train + ctx.val
    inputs = ctx.inputs(batches)
    if inputs[0].is_floating_point() and not ctx.first.error:
        return None
    # The first batch need hold neither the highest token nor the lowest.
    highest = max(range(len(inputs)), key=lambda at: float(inputs[at].max()))
    lowest = min(range(len(inputs)), key=lambda at: float(inputs[at].min()))
    for trace in (ctx.first, ctx.trace(batches[highest]), ctx.trace(batches[lowest])):
        name, arguments = trace.last_call
        if trace.error and name.startswith("embedding") and len(arguments) > 1:
            tokens, table = arguments[:2]
            return (
                f"tokens run from {tokens.min()} to {tokens.max()}, "
                f"and their embedding has {len(table)} rows"
            )
    return None
