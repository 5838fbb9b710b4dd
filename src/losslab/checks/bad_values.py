"""Values that no model can take: NaN cells, and labels or tokens out of range."""

from collections.abc import Iterator
from typing import Any

import torch

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, size_of
from losslab.checks.trace import BINARY_LOSSES, CLASS_LOSSES, same_values
from losslab.data.contents import tensors_in

OVERFLOWING = 1e4  # outputs this large are the signal probe's business


def probe(lab: Lab) -> Iterator[Finding]:
    for split, batches in (("train", lab.train), ("validation", lab.val)):
        if evidence := not_finite(lab, split, batches):
            yield Finding("bad_values", evidence, "Fill or drop such cells before they are batched")
            return
    if evidence := labels_out_of_range(lab) or tokens_out_of_range(lab):
        yield Finding("bad_values", evidence, "Number them from 0, or make the layer that large")
    elif lab.first.first_nan and not (lab.first.loss is not None and lab.first.loss.isfinite()):
        if all(
            size_of(layer.output) < OVERFLOWING
            for layer in lab.first.layers
            if layer.output.isfinite().all()
        ):
            evidence = f"the batch is finite, and the step's first NaN or infinity comes from {lab.first.first_nan}"
            yield Finding("bad_values", evidence, "Keep that function's argument in its range")


def not_finite(lab: Lab, split: str, batches: list[Any]) -> str | None:
    before = 0
    for batch in batches:
        for place, x in enumerate(tensors_in(batch)):
            # A mask may hold minus infinity on purpose.
            is_data = place in (lab.input_place, lab.target_place)
            if x.dim() and (bad := ~x.isfinite() if is_data else x.isnan()).any():
                if (loss := lab.trace(batch).loss) is not None and loss.isfinite():
                    return None  # the step deals with them
                where = bad.nonzero()[0].tolist()
                what = "the target" if place == lab.target_place else "the input"
                what += f"'s {lab.column(where[-1], x.shape[-1])}" if x.dim() in (2, 3) else ""
                return f"{what} is {x[(*where,)].item()} in {split} sample {before + where[0]}, as loaded"
        before += len(tensors_in(batch)[lab.input_place])
    return None


def labels_out_of_range(lab: Lab) -> str | None:
    for call in lab.first.losses:
        shape = call.prediction.shape
        if call.name in CLASS_LOSSES and not call.target.is_floating_point() and len(shape) > 1:
            top = shape[1] - 1
        elif call.name in BINARY_LOSSES:
            top = 1
        else:
            continue
        targets = [call.target]
        if lab.target_place is not None and same_values(call.target, lab.targets(lab.train)[0]):
            targets = lab.targets(lab.train + lab.val)
        values = torch.cat([each.flatten() for each in targets])
        if top and len(bad := values[((values < 0) | (values > top)) & (values != call.ignored)]):
            return f"{len(bad)} labels, such as {bad[0].item():g}, lie outside the 0 to {top} that {call.name} takes here"
    return None


def tokens_out_of_range(lab: Lab) -> str | None:
    # The batches with the highest and the lowest value, as the first need not hold either
    inputs = lab.inputs(batches := lab.train + lab.val)
    if inputs[0].is_floating_point() and not lab.first.error:
        return None
    ends = [
        pick(range(len(inputs)), key=lambda at: float(end(inputs[at])))
        for pick, end in ((max, torch.max), (min, torch.min))
    ]
    for trace in (lab.first, *(lab.trace(batches[at]) for at in ends)):
        name, arguments = trace.last_call
        if trace.error and name.startswith("embedding") and len(arguments) > 1:
            tokens, table = arguments[:2]
            return f"tokens run from {tokens.min()} to {tokens.max()}, and their embedding has {len(table)} rows"
    return None
