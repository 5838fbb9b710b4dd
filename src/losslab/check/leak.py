"""Validation samples in the training set, or the target among the inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from losslab.check.batch_contents import row_ids
from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped
from losslab.curves.findings import Finding

SHARED, MIN_SHARED = 0.02, 3  # a leak has this share of the validation samples, and this many
# Small samples of few values can match by chance: up to this multiple of the share of the training
# samples that repeat.
SMALL_SAMPLE, CHANCE = 100, 4
MIN_ROWS = 30
MAX_CLASSES, MIN_PER_CLASS = 100, 5  # otherwise a target counts as numeric
GIVES_AWAY = 0.996  # the share of a column's variance that a numeric target explains
SEPARATES = 0.97  # or that the class does


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    if evidence := shared_samples(ctx):
        suggestion = "Split once, with copies on one side, and before any oversampling"
        yield Finding("leak", evidence, suggestion)
    elif evidence := target_in_inputs(ctx):
        yield Finding("leak", evidence, "Leave it out of the inputs, or shift the targets")
    elif not ctx.val:
        raise Skipped("there is no validation data")


def shared_samples(ctx: ProbeContext) -> str | None:
    trained = [each for x in ctx.inputs(ctx.train) for each in row_ids(x)]
    held_out = [each for x in ctx.inputs(ctx.val) for each in row_ids(x)]
    known, x = set(trained), ctx.inputs(ctx.train)[0]
    discrete = len(x.unique()) < x.numel() / 2 and x[0].numel() < SMALL_SAMPLE
    by_chance = CHANCE * (1 - len(known) / len(trained)) if discrete else 0
    shared = [number for number, each in enumerate(held_out) if each in known]
    if len(shared) < max(MIN_SHARED, (SHARED + by_chance) * len(held_out)):
        return None
    return (
        f"{len(shared)} of {len(held_out)} validation samples are in the training set, "
        f"such as {shared[:3]}"
    )


def target_in_inputs(ctx: ProbeContext) -> str | None:
    x = ctx.inputs(ctx.train)
    if not x[0].is_floating_point() and ctx.reconstructs:
        return "each position's target is its own input token"
    if ctx.target_place is None:
        return None
    y = ctx.targets(ctx.train)
    same_shapes = all(each.shape[1:] == x[0].shape[1:] for each in x)
    one_target_each = y[0].numel() == len(x[0])
    if not (same_shapes and one_target_each and x[0].dim() in (2, 3)):
        return None
    rows, target = torch.cat(x).double(), torch.cat(y).flatten().double()
    if len(rows) < MIN_ROWS or rows[0].numel() == 1 or not target.std() > 0:
        return None
    if rows.dim() == 3 or not x[0].is_floating_point():
        # A series is always close to its next value, so only an exact copy counts.
        matches = (rows.flatten(1) == target[:, None]).all(0).nonzero()
        return f"value {matches[0].item()} of each sample is its target" if len(matches) else None
    if (at := telling_column(rows, target)) is not None:
        return f"the input's {ctx.column(at, rows.shape[1])} alone gives the target away"
    return None


def telling_column(rows: Tensor, target: Tensor) -> int | None:
    """One that says nearly all about the target. `rows` is (samples, columns)."""
    centred = rows - rows.mean(0)
    classes, members = target.unique(return_inverse=True)
    if len(classes) <= min(MAX_CLASSES, len(rows) / MIN_PER_CLASS):
        sums = torch.zeros(len(classes), rows.shape[1]).to(rows).index_add_(0, members, centred)
        explained, least = (sums.square() / members.bincount()[:, None]).sum(0), SEPARATES
    else:
        target = target - target.mean()
        explained, least = (target @ centred).square() / target.square().sum(), GIVES_AWAY
    shares = (explained / centred.square().sum(0)).nan_to_num()
    if (
        len(classes) == 2
    ):  # a column also tells if one class always has a value, and the other never
        for own, other in ((rows[members == n], rows[members != n]) for n in (0, 1)):
            if len(own) >= MIN_ROWS:
                shares[(own == own[0]).all(0) & (other != own[0]).all(0)] = 1
    # Where most columns separate the classes, the task is merely easy.
    if 1 <= (shares > least).sum() <= max(1, len(shares) / 2):
        return int(shares.argmax())
    return None
