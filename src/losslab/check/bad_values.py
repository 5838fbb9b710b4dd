"""Finds values that no model can train on: NaN, infinity, and labels or tokens out of range."""

from collections.abc import Iterator
from typing import Any

from losslab.check.batch_contents import tensors_in
from losslab.check.context import ProbeContext
from losslab.check.step_runner import concat_flat, rms
from losslab.check.trace import BINARY_LOSSES, CLASS_LOSSES, Trace, same_values
from losslab.curves.findings import Finding

HUGE_OUTPUT = 1e4  # Outputs this large are left for the signal probe to report.


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    for split, batches in (("train", ctx.train), ("validation", ctx.val)):
        if evidence := non_finite_data(ctx, split, batches):
            yield Finding("bad_values", evidence, "Fill in or drop such values before batching.")
            return
    if evidence := labels_out_of_range(ctx) or tokens_out_of_range(ctx):
        yield Finding("bad_values", evidence, "Number them from 0, or make the layer large enough.")
    elif evidence := nan_from_step(ctx.first_step):
        yield Finding("bad_values", evidence, "Keep that function's input in its valid range.")


def nan_from_step(trace: Trace) -> str | None:
    """Evidence that the step itself turns a finite batch into NaN or infinity."""
    if not trace.first_nan or trace.has_finite_loss:
        return None
    outputs = [layer.output for layer in trace.layers if layer.output.isfinite().all()]
    if any(rms(output) >= HUGE_OUTPUT for output in outputs):
        return None
    return f"The batch is finite. The first NaN or infinity comes from {trace.first_nan}."


def non_finite_data(ctx: ProbeContext, split: str, batches: list[Any]) -> str | None:
    earlier_samples = 0
    for batch in batches:
        for index, x in enumerate(tensors_in(batch)):
            # Other tensors are checked only for NaN, since a mask may contain -inf on purpose.
            is_data = index in (ctx.input_index, ctx.target_index)
            bad = ~x.isfinite() if is_data else x.isnan()
            if not x.dim() or not bad.any():
                continue
            if ctx.trace(batch).has_finite_loss:
                return None  # The loss is finite, so the step handles these values itself.
            where = tuple(bad.nonzero()[0].tolist())
            what = "target" if index == ctx.target_index else "input"
            if x.dim() in (2, 3):
                what += f"'s {ctx.column_label(where[-1], x.shape[-1])}"
            sample = earlier_samples + where[0]
            return f"The {what} is {x[where].item()} in {split} sample {sample} (in loading order)."
        earlier_samples += len(tensors_in(batch)[ctx.input_index])
    return None


def labels_out_of_range(ctx: ProbeContext) -> str | None:
    for call in ctx.first_step.losses:
        shape = call.prediction.shape
        if call.name in CLASS_LOSSES and not call.target.is_floating_point() and len(shape) > 1:
            max_label = shape[1] - 1
        elif call.name in BINARY_LOSSES:
            max_label = 1
        else:
            continue
        targets = [call.target]
        if ctx.target_index is not None and same_values(call.target, ctx.targets(ctx.train)[0]):
            targets = ctx.targets(ctx.train + ctx.val)
        values = concat_flat(targets)
        bad = values[((values < 0) | (values > max_label)) & (values != call.ignore_index)]
        if max_label and len(bad):
            return (
                f"Here {call.name} accepts labels from 0 to {max_label}, "
                f"but {len(bad)} lie outside that range, such as {bad[0].item():g}."
            )
    return None


def tokens_out_of_range(ctx: ProbeContext) -> str | None:
    batches = ctx.train + ctx.val
    inputs = ctx.inputs(batches)
    if inputs[0].is_floating_point() and not ctx.first_step.error:
        return None
    # The first batch may lack the highest and lowest tokens, so their batches are traced too.
    highest = max(range(len(inputs)), key=lambda at: float(inputs[at].max()))
    lowest = min(range(len(inputs)), key=lambda at: float(inputs[at].min()))
    for trace in (ctx.first_step, ctx.trace(batches[highest]), ctx.trace(batches[lowest])):
        name, arguments = trace.last_call
        if trace.error and name.startswith("embedding") and len(arguments) > 1:
            tokens, table = arguments[:2]
            return (
                f"Token ids range from {tokens.min()} to {tokens.max()}, "
                f"but the embedding has {len(table)} rows."
            )
    return None
