"""Finds data leaks: validation samples in the training set, or the target among the inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from losslab.check.batch_contents import as_float64, row_ids
from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.curves.findings import Finding

# A leak needs at least this fraction, and this number, of the validation samples.
MIN_SHARED_FRACTION, MIN_SHARED = 0.02, 3
# Discrete samples with fewer than SMALL_SAMPLE values can match by coincidence. For them, the
# fraction above grows by COINCIDENCE_FACTOR times the fraction of duplicate training samples.
SMALL_SAMPLE, COINCIDENCE_FACTOR = 100, 4
MIN_ROWS = 30
MAX_CLASSES, MIN_PER_CLASS = 100, 5  # Beyond these limits a target is treated as numeric.
# A column leaks the target if the target explains more than this fraction of its variance.
MAX_EXPLAINED_BY_NUMBER, MAX_EXPLAINED_BY_CLASS = 0.996, 0.97


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    if evidence := shared_samples(ctx):
        suggestion = "Split once, before any oversampling, and keep duplicates in the same split."
        yield Finding("leak", evidence, suggestion)
    elif evidence := target_in_inputs(ctx):
        yield Finding("leak", evidence, "Remove it from the inputs, or shift the targets.")
    elif not ctx.val:
        raise Skipped("there is no validation data")


def shared_samples(ctx: ProbeContext) -> str | None:
    trained = [each for x in ctx.inputs(ctx.train) for each in row_ids(x)]
    held_out = [each for x in ctx.inputs(ctx.val) for each in row_ids(x)]
    known, x = set(trained), ctx.inputs(ctx.train)[0]
    discrete = len(x.unique()) < x.numel() / 2 and x[0].numel() < SMALL_SAMPLE
    coincidental = COINCIDENCE_FACTOR * (1 - len(known) / len(trained)) if discrete else 0
    shared = [number for number, each in enumerate(held_out) if each in known]
    if len(shared) < max(MIN_SHARED, (MIN_SHARED_FRACTION + coincidental) * len(held_out)):
        return None
    return (
        f"{len(shared)} of {len(held_out)} validation samples are also in the training set, "
        f"such as those at indices {shared[:3]}."
    )


def target_in_inputs(ctx: ProbeContext) -> str | None:
    x = ctx.inputs(ctx.train)
    if not x[0].is_floating_point() and ctx.reconstructs:
        return "At each position, the target is the same token as the input."
    if ctx.target_index is None:
        return None
    y = ctx.targets(ctx.train)
    same_shapes = all(each.shape[1:] == x[0].shape[1:] for each in x)
    one_target_each = y[0].numel() == len(x[0])
    if not (same_shapes and one_target_each and x[0].dim() in (2, 3)):
        return None
    rows, target = as_float64(torch.cat(x)), as_float64(torch.cat(y)).flatten()
    if len(rows) < MIN_ROWS or rows[0].numel() == 1 or not target.std() > 0:
        return None
    if rows.dim() == 3 or not x[0].is_floating_point():
        # A time series is usually close to its next value, so only an exact copy counts.
        matches = (rows.flatten(1) == target[:, None]).all(0).nonzero()
        return f"Input value {matches[0].item()} equals the target." if len(matches) else None
    if (at := leaking_column(rows, target)) is not None:
        return f"Input {ctx.column_label(at, rows.shape[1])} alone reveals the target."
    return None


def leaking_column(rows: Tensor, target: Tensor) -> int | None:
    """The index of a column that nearly determines the target. `rows` is (samples, columns)."""
    centred = rows - rows.mean(0)
    classes, members = target.unique(return_inverse=True)
    if len(classes) <= min(MAX_CLASSES, len(rows) / MIN_PER_CLASS):
        sums = torch.zeros(len(classes), rows.shape[1]).to(rows).index_add_(0, members, centred)
        explained, limit = (
            (sums.square() / members.bincount()[:, None]).sum(0),
            MAX_EXPLAINED_BY_CLASS,
        )
    else:
        target = target - target.mean()
        explained, limit = (
            (target @ centred).square() / target.square().sum(),
            MAX_EXPLAINED_BY_NUMBER,
        )
    fractions = (explained / centred.square().sum(0)).nan_to_num()
    # A column also leaks if one class always has a certain value in it and the other never does.
    if len(classes) == 2:
        for own, other in ((rows[members == n], rows[members != n]) for n in (0, 1)):
            if len(own) >= MIN_ROWS:
                fractions[(own == own[0]).all(0) & (other != own[0]).all(0)] = 1
    # If most columns predict the target, the task is just easy and nothing has leaked.
    if 1 <= (fractions > limit).sum() <= max(1, len(fractions) / 2):
        return int(fractions.argmax())
    return None
