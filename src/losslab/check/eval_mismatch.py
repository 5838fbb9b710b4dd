"""Validation that is prepared differently from training, or is random."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, size_of
from losslab.check.trace import VALUE_LOSSES, Trace, same_values
from losslab.check.trials import loss_on
from losslab.curves.findings import Finding

MIN_ROWS, MAX_BATCHES = 24, 8  # that are compared
MAX_COLUMNS = 48  # more are pixels or the like, and count as one
MAX_VALUES = 50_000  # of each column, from each batch
# A column's mean may shift by this many of training's standard deviations, and its standard
# deviation may change by this ratio:
SHIFT, RATIO = 0.75, 1.8  # for the median column
ONE_SHIFT, ONE_RATIO = 6, 20  # for any one column
DIFFERS = 1e-4  # of the size of a layer's input
WORSE_THAN_UNTRAINED, LEARNT_WELL = 1.2, 0.6  # times the untrained model's loss
SAME_STEPS = "Prepare both splits by the same steps, with the training data's statistics"
NOT_RANDOM = "Make it depend on self.training, or keep it to the training data"
SAME_ORDER = "Number the classes, and order the inputs, alike in both splits"


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if not ctx.val:
        raise Skipped("there is no validation data")
    ctx.reset()
    if evidence := other_scale(ctx):
        yield Finding("eval_mismatch", evidence, SAME_STEPS)
    elif evidence := random_outputs(ctx) or random_inputs(ctx):
        yield Finding("eval_mismatch", evidence, NOT_RANDOM)
    elif evidence := other_meaning(ctx):
        yield Finding("eval_mismatch", evidence, SAME_ORDER)


def validation_trace(ctx: ProbeContext, batch: Any, seed: int = 0) -> Trace:
    with ctx.validating():
        return ctx.trace(batch, "validation_step", seed)


def seen_by_model(traces: Iterator[Trace]) -> dict[str, Tensor]:
    """The first layer's inputs and a regression's targets, with a column for each feature or channel."""
    found: dict[str, list[Tensor]] = {}
    rows = 0
    for trace in traces:
        values = {f"the input of {each.name}": each.input for each in trace.layers[:1]}
        if trace.losses and trace.losses[0].name in VALUE_LOSSES:
            values["the target"] = trace.losses[0].target
        for name, x in values.items():
            if x.is_floating_point():
                found.setdefault(name, []).append(as_columns(x)[:MAX_VALUES])
        rows += max(map(len, values.values()), default=0)
    return {name: torch.cat(parts).double() for name, parts in found.items() if rows >= MIN_ROWS}


def as_columns(x: Tensor) -> Tensor:
    """A table's or a sequence's features, or a picture's channels."""
    x = x.movedim(1, -1) if x.dim() > 3 else x
    return x.reshape(-1, x.shape[-1] if x.dim() > 1 and x.shape[-1] <= MAX_COLUMNS else 1)


def spaced(batches: list[Any]) -> list[Any]:
    """From all over, as an unshuffled loader may start with one class."""
    wanted = min(MAX_BATCHES, len(batches))
    return [batches[at * len(batches) // wanted] for at in range(wanted)]


def other_scale(ctx: ProbeContext) -> str | None:
    ours = seen_by_model(ctx.trace(batch) for batch in spaced(ctx.train))
    theirs = seen_by_model(validation_trace(ctx, batch) for batch in spaced(ctx.val))
    ctx.reset()
    for name, x in ours.items():
        if (y := theirs.get(name)) is None or x.shape[1] != y.shape[1]:
            continue
        if (at := most_changed_column(x, y)) is not None:
            what = f"{ctx.column(at, x.shape[1])} of {name}" if x.shape[1] > 1 else name
            train, val = (f"{each[:, at].mean():.3g} ± {each[:, at].std():.3g}" for each in (x, y))
            return f"{what} is {train} in training, and {val} in validation"
    return None


def most_changed_column(train: Tensor, val: Tensor) -> int | None:
    """None if the two are on the same scale. Both are (rows, columns)."""
    # Only columns with many values: a rare flag's deviation says nothing.
    rich = [at for at, column in enumerate(train.T) if len(column.unique()) > MIN_ROWS / 2]
    if not rich:
        return None
    shift = ((val.mean(0) - train.mean(0)).abs() / train.std(0))[rich]
    ratio = (val.std(0) / train.std(0)).log().abs().exp()[rich]
    most_changed = shift.median() > SHIFT or ratio.median() > RATIO
    one_changed = shift.max() > ONE_SHIFT or ratio.max() > ONE_RATIO
    if not (most_changed or one_changed):
        return None
    return rich[int((shift / SHIFT + ratio / RATIO).argmax())]


def random_outputs(ctx: ProbeContext) -> str | None:
    one, other = (validation_trace(ctx, ctx.val[0], seed) for seed in (0, 1))
    if one.random_dropout:
        return f"dropout after {one.random_dropout} stays on in validation"
    if one.prediction is None or other.prediction is None or ctx.target_place is None:
        return None
    # A generative model draws on purpose, and its target is no label.
    x, y = ctx.inputs(ctx.val)[0], ctx.targets(ctx.val)[0]
    supervised = any(same_values(call.target, y) for call in one.losses)
    if not supervised or (y.is_floating_point() and y.numel() == x.numel()):
        return None
    for a, b in zip(one.layers, other.layers, strict=False):
        if a.input.shape == b.input.shape:
            if size_of(a.input.float() - b.input.float()) > DIFFERS * size_of(a.input):
                return f"the same validation batch reaches {a.name} differently each time"
    return None


def random_inputs(ctx: ProbeContext) -> str | None:
    twice = ctx.val[:1] + ctx.read_validation(limit=1)
    if ctx.target_place is None:
        return None
    targets = ctx.targets(twice)
    # A shuffled loader gives other inputs too, which only targets that vary can reveal.
    same_samples = same_values(*targets) and len(targets[0].unique()) > 1
    if same_samples and not same_values(*ctx.inputs(twice)):
        return "the first validation batch has the same targets each time, and other inputs"
    return None


def other_meaning(ctx: ProbeContext) -> str | None:
    """What helps on training samples that were held back must not harm in validation."""
    try:
        trials = ctx.trials
    except Skipped:
        return None
    if not trials.held_back:
        return None
    ctx.reset()
    val_before = loss_on(ctx, spaced(ctx.val))
    ctx.reset(trials.weights)
    val_after = loss_on(ctx, spaced(ctx.val))
    ctx.reset()
    after = trials.losses[trials.best]
    if after < LEARNT_WELL * trials.start and val_after > WORSE_THAN_UNTRAINED * val_before:
        return (
            f"a short training takes the loss from {trials.start:.3g} to {after:.3g} on other "
            f"training samples, and from {val_before:.3g} to {val_after:.3g} in validation"
        )
    return None
