"""Finds validation that is preprocessed differently from training, or that is random."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from losslab.check.batch_contents import as_float64
from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, rms
from losslab.check.trace import VALUE_LOSSES, Trace, same_values
from losslab.check.trials import loss_on
from losslab.curves.findings import Finding

MIN_ROWS, MAX_BATCHES = 24, 8  # limits on how much of each split is compared
MAX_COLUMNS = 48  # A wider input is probably pixels, and is treated as one column.
MAX_VALUES = 50_000  # per column and batch
# Between the splits, a column's mean may shift by this many training standard deviations, and its
# standard deviation may change by this ratio.
SHIFT, RATIO = 0.75, 1.8  # limits for the median column
ONE_SHIFT, ONE_RATIO = 6, 20  # limits for any single column
DIFFERS = 1e-4  # A layer's input counts as changed above this relative difference.
WORSE_THAN_UNTRAINED, LEARNED_WELL = 1.2, 0.6  # multiples of the untrained model's loss
SAME_STEPS = "Preprocess both splits in the same way, with the training data's statistics."
NOT_RANDOM = "Apply random operations only if self.training is true, or only to the training data."
SAME_ORDER = "Use the same class numbers and the same order of input features in both splits."


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    ctx.require_step()
    if not ctx.val:
        raise Skipped("there is no validation data")
    ctx.reset()
    if evidence := different_scale(ctx):
        yield Finding("eval_mismatch", evidence, SAME_STEPS)
    elif evidence := random_outputs(ctx) or random_inputs(ctx):
        yield Finding("eval_mismatch", evidence, NOT_RANDOM)
    elif evidence := opposite_loss_trends(ctx):
        yield Finding("eval_mismatch", evidence, SAME_ORDER)


def validation_trace(ctx: ProbeContext, batch: Any, seed: int = 0) -> Trace:
    with ctx.validating():
        return ctx.trace(batch, "validation_step", seed)


def inputs_and_targets(traces: Iterator[Trace]) -> dict[str, Tensor]:
    """The first layer's inputs and any regression targets, each as (rows, columns)."""
    found: dict[str, list[Tensor]] = {}
    rows = 0
    for trace in traces:
        values = {f"the input of {each.name}": each.input for each in trace.layers[:1]}
        if trace.losses and trace.losses[0].name in VALUE_LOSSES:
            values["the target"] = trace.losses[0].target
        for name, x in values.items():
            if x.is_floating_point():
                found.setdefault(name, []).append(as_float64(as_columns(x)[:MAX_VALUES]))
        rows += max(map(len, values.values()), default=0)
    return {name: torch.cat(parts) for name, parts in found.items() if rows >= MIN_ROWS}


def as_columns(x: Tensor) -> Tensor:
    """The values as (rows, columns), with a column for each feature or image channel."""
    x = x.movedim(1, -1) if x.dim() > 3 else x
    return x.reshape(-1, x.shape[-1] if x.dim() > 1 and x.shape[-1] <= MAX_COLUMNS else 1)


def evenly_spaced(batches: list[Any]) -> list[Any]:
    """Evenly spaced batches, because an unshuffled loader may start with a single class."""
    wanted = min(MAX_BATCHES, len(batches))
    return [batches[at * len(batches) // wanted] for at in range(wanted)]


def different_scale(ctx: ProbeContext) -> str | None:
    in_training = inputs_and_targets(ctx.trace(batch) for batch in evenly_spaced(ctx.train))
    in_validation = inputs_and_targets(
        validation_trace(ctx, batch) for batch in evenly_spaced(ctx.val)
    )
    ctx.reset()
    for name, x in in_training.items():
        if (y := in_validation.get(name)) is None or x.shape[1] != y.shape[1]:
            continue
        if (at := most_changed_column(x, y)) is not None:
            what = f"{ctx.column_label(at, x.shape[1])} of {name}" if x.shape[1] > 1 else name
            train, val = (f"{each[:, at].mean():.3g} ± {each[:, at].std():.3g}" for each in (x, y))
            return f"The values in {what} are {train} in training but {val} in validation."
    return None


def most_changed_column(train: Tensor, val: Tensor) -> int | None:
    """The index of the column whose scale differs most, or None if the scales match."""
    # Columns with few distinct values are ignored, as a rare flag's standard deviation is noisy.
    varied = [at for at, column in enumerate(train.T) if len(column.unique()) > MIN_ROWS / 2]
    if not varied:
        return None
    shift = ((val.mean(0) - train.mean(0)).abs() / train.std(0))[varied]
    ratio = (val.std(0) / train.std(0)).log().abs().exp()[varied]
    most_changed = shift.median() > SHIFT or ratio.median() > RATIO
    one_changed = shift.max() > ONE_SHIFT or ratio.max() > ONE_RATIO
    if not (most_changed or one_changed):
        return None
    return varied[int((shift / SHIFT + ratio / RATIO).argmax())]


def random_outputs(ctx: ProbeContext) -> str | None:
    one, other = (validation_trace(ctx, ctx.val[0], seed) for seed in (0, 1))
    if one.active_dropout:
        return f"The dropout after {one.active_dropout} stays active during validation."
    if one.prediction is None or other.prediction is None or ctx.target_index is None:
        return None
    # A generative model is random on purpose, so only models that predict labels are checked.
    x, y = ctx.inputs(ctx.val)[0], ctx.targets(ctx.val)[0]
    supervised = any(same_values(call.target, y) for call in one.losses)
    if not supervised or (y.is_floating_point() and y.numel() == x.numel()):
        return None
    for a, b in zip(one.layers, other.layers, strict=False):
        if a.input.shape == b.input.shape:
            if rms(a.input.float() - b.input.float()) > DIFFERS * rms(a.input):
                return (
                    f"The input of {a.name} differs between two passes over one validation batch."
                )
    return None


def random_inputs(ctx: ProbeContext) -> str | None:
    twice = ctx.val[:1] + ctx.read_validation(limit=1)
    if ctx.target_index is None:
        return None
    targets = ctx.targets(twice)
    # Shuffling also changes the inputs. Equal targets rule that out, unless they are constant.
    same_samples = same_values(*targets) and len(targets[0].unique()) > 1
    if same_samples and not same_values(*ctx.inputs(twice)):
        return "Loading the first validation batch twice gives the same targets but other inputs."
    return None


def opposite_loss_trends(ctx: ProbeContext) -> str | None:
    """Evidence that training lowers the loss on held-out samples but raises it in validation."""
    try:
        trials = ctx.trials
    except Skipped:
        return None
    if not trials.held_out:
        return None
    ctx.reset()
    val_before = loss_on(ctx, evenly_spaced(ctx.val))
    ctx.reset(trials.weights)
    val_after = loss_on(ctx, evenly_spaced(ctx.val))
    ctx.reset()
    after = trials.losses[trials.best]
    if after < LEARNED_WELL * trials.start and val_after > WORSE_THAN_UNTRAINED * val_before:
        return (
            f"A short run lowers the loss on held-out training samples from {trials.start:.3g} to "
            f"{after:.3g}, but raises the validation loss from {val_before:.3g} to {val_after:.3g}."
        )
    return None
