"""Inputs or targets that are far from unit scale when they reach the model."""

from collections.abc import Iterator

from torch import Tensor

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, size_of
from losslab.checks.trace import VALUE_LOSSES
from losslab.data.contents import tensors_in

LARGE, TINY = 20, 0.01
TARGET_TO_OUTPUT = 10  # a model that starts at its targets' scale has been told it
MAX_COLUMNS = 200  # more are pixels or the like, and no one of them is to blame
FIX = "Subtract the training data's mean and divide by its standard deviation"


def probe(lab: Lab) -> Iterator[Finding]:
    lab.require_step()
    entries = [
        each for each in lab.first.layers if each.is_first and each.input.is_floating_point()
    ]
    inputs = {f"the input of {e.name}": e.input for e in entries if "norm" not in e.function}
    if not entries:  # numbers may have been joined to embeddings before any layer of their own
        floats = [
            x
            for at, x in enumerate(tensors_in(lab.train[0]))
            if at != lab.target_place and x.is_floating_point()
        ]
        felt = any(
            each.input.is_floating_point() and each.input.abs().max() > LARGE
            for each in lab.first.layers[:9]
        )
        inputs = {f"input {n}": x for n, x in enumerate(floats) if felt}
    for name, x in inputs.items():
        if x.numel() > 1 and (evidence := far_from_unit(lab, name, x.double())):
            yield Finding("unscaled_data", evidence, FIX)
            return
    for call in lab.first.losses:
        ours, theirs = size_of(call.prediction), size_of(call.target)
        large = theirs > LARGE and theirs > TARGET_TO_OUTPUT * ours
        tiny = 0 < theirs < TINY / TARGET_TO_OUTPUT and ours > TARGET_TO_OUTPUT * theirs
        if call.name in VALUE_LOSSES and (large or tiny):
            evidence = f"the targets have a size of {theirs:.3g}, and the model's first outputs of {ours:.3g}"
            yield Finding("unscaled_data", evidence, FIX)
            return


def far_from_unit(lab: Lab, name: str, x: Tensor) -> str | None:
    x = x.squeeze(-1).squeeze(-1) if x.dim() == 4 else x  # a linear layer, as a convolution
    if not x.isfinite().all():
        return None
    if size_of(x) < TINY and 0 < x.abs().max() < 5 * TINY:
        return f"{name} only runs from {x.min():.3g} to {x.max():.3g}"
    columns = x.reshape(-1, x.shape[-1] if x.dim() in (2, 3) else 1)
    sizes = columns.square().mean(0).sqrt()
    if sizes.max() > LARGE:
        worst, count = int(sizes.argmax()), len(sizes)
        some = count > 1 and (sizes > LARGE).float().mean() < 1 and count < MAX_COLUMNS
        values, where = (columns[:, worst], f"{lab.column(worst, count)} of ") if some else (x, "")
        return f"{where}{name} runs from {values.min():.3g} to {values.max():.3g}"
    return None
