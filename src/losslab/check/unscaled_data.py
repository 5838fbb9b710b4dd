"""Finds inputs or targets that are far from unit scale when they reach the model."""

from collections.abc import Iterator

from torch import Tensor

from losslab.check.batch_contents import as_float64, tensors_in
from losslab.check.context import ProbeContext
from losslab.check.step_runner import rms
from losslab.check.trace import VALUE_LOSSES
from losslab.curves.findings import Finding

LARGE, TINY = 20, 0.01  # limits on the root mean square (RMS)
TINY_PEAK = 5 * TINY  # Sparse inputs have a tiny RMS too, so the maximum must also be below this.
EARLY_LAYERS = 9
TARGET_TO_OUTPUT = 10  # Outputs that start within this factor of the targets are scaled on purpose.
MAX_COLUMNS = 200  # A wider input is probably pixels, so no single column is named.
FIX = "Subtract the training data's mean and divide by its standard deviation."


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    for name, x in raw_inputs(ctx).items():
        if x.numel() > 1 and (evidence := far_from_unit(ctx, name, as_float64(x))):
            yield Finding("unscaled_data", evidence, FIX)
            return
    for call in ctx.first_step.losses:
        output_rms, target_rms = rms(call.prediction), rms(call.target)
        large = target_rms > LARGE and target_rms > TARGET_TO_OUTPUT * output_rms
        tiny = (
            0 < target_rms < TINY / TARGET_TO_OUTPUT and output_rms > TARGET_TO_OUTPUT * target_rms
        )
        if call.name in VALUE_LOSSES and (large or tiny):
            evidence = (
                f"The targets have an RMS of {target_rms:.3g}, "
                f"but the untrained model's outputs have an RMS of {output_rms:.3g}."
            )
            yield Finding("unscaled_data", evidence, FIX)
            return


def raw_inputs(ctx: ProbeContext) -> dict[str, Tensor]:
    """The float inputs that reach a layer without normalisation, keyed by a description."""
    layers = ctx.first_step.layers
    if first_layers := [
        each for each in layers if each.is_first and each.input.is_floating_point()
    ]:
        return {f"the input of {e.name}": e.input for e in first_layers if "norm" not in e.function}
    # Numeric features may be concatenated with embeddings before they reach any layer. In that
    # case the batch's own tensors are checked, but only if an early layer receives large values.
    early = [each.input for each in layers[:EARLY_LAYERS] if each.input.is_floating_point()]
    if not any(x.abs().max() > LARGE for x in early):
        return {}
    given = [x for at, x in enumerate(tensors_in(ctx.train[0])) if at != ctx.target_index]
    floats = [x for x in given if x.is_floating_point()]
    return {f"input {number}": x for number, x in enumerate(floats)}


def far_from_unit(ctx: ProbeContext, name: str, x: Tensor) -> str | None:
    x = x.squeeze(-1).squeeze(-1) if x.dim() == 4 else x  # A 1x1 image is treated as a table row.
    if not x.isfinite().all():
        return None
    if rms(x) < TINY and 0 < x.abs().max() < TINY_PEAK:
        return f"The values in {name} only range from {x.min():.3g} to {x.max():.3g}."
    columns = x.reshape(-1, x.shape[-1] if x.dim() in (2, 3) else 1)
    sizes = columns.square().mean(0).sqrt()
    large = sizes > LARGE
    if not large.any():
        return None
    if not large.all() and len(sizes) < MAX_COLUMNS:
        worst = int(sizes.argmax())
        name, x = f"{ctx.column_label(worst, len(sizes))} of {name}", columns[:, worst]
    return f"The values in {name} range from {x.min():.3g} to {x.max():.3g}."
