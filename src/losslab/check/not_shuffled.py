"""Finds training data that is sorted by its target instead of shuffled."""

from collections.abc import Iterator

from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, concat_flat
from losslab.curves.findings import Finding

SORTED = 0.6  # Data is sorted if a batch's `diversity` is this fraction below the whole set's.
MIN_BATCHES, MIN_BATCH_SIZE = 3, 4
BATCHES_SHOWN = 6
SHUFFLE = "Pass shuffle=True to the training DataLoader."


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    targets = ctx.targets(ctx.train)
    if is_one_hot(targets[0]):
        targets = [each.argmax(1) for each in targets]
    if targets[0].numel() != len(targets[0]):
        raise Skipped("a sample has more than one target")
    if len(targets) < MIN_BATCHES or len(targets[0]) < MIN_BATCH_SIZE:
        raise Skipped("the batches are too few or too small")
    batches = [each.flatten().cpu() for each in targets]
    all_targets = concat_flat(batches)
    # In a large sorted dataset, all the batches that were read may have the same target.
    if len(all_targets.unique()) == 1:
        if ctx.val and len(concat_flat(ctx.targets(ctx.val)).unique()) > 1:
            only = all_targets[0].item()
            evidence = f"Every target in the first {len(batches)} batches is {only:g}."
            yield Finding("not_shuffled", evidence, SHUFFLE)
        return
    within = sum(len(each) * diversity(each) for each in batches if len(each) > 1) / len(
        all_targets
    )
    if within < (1 - SORTED) * diversity(all_targets):
        shown = batches[:: max(1, len(batches) // BATCHES_SHOWN)][:BATCHES_SHOWN]
        medians = ", ".join(f"{each.double().median():.3g}" for each in shown)
        evidence = f"Targets barely vary within a batch. Batch medians over the epoch: {medians}."
        yield Finding("not_shuffled", evidence, SHUFFLE)


def is_one_hot(y: Tensor) -> bool:
    return y.dim() == 2 and bool(((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all())


def diversity(y: Tensor) -> float:
    """The probability that two labels differ or, for numeric targets, their variance."""
    if y.is_floating_point():
        return float(y.double().var())
    counts = y.unique(return_counts=True)[1].double()
    return 1 - float((counts * (counts - 1)).sum()) / (len(y) * (len(y) - 1))
