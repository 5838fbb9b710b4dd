"""Batches that are sorted by their target."""

from collections.abc import Iterator

from torch import Tensor

from losslab.check.context import ProbeContext
from losslab.check.step_runner import Skipped, joined
from losslab.curves.findings import Finding

SORTED = 0.6  # of the targets' variance lies between batches, beyond what chance puts there
MIN_BATCHES, MIN_BATCH_SIZE = 3, 4
SHOWN = 6  # batches in a finding
SHUFFLE = "Give the training loader shuffle=True"


def probe(ctx: ProbeContext) -> Iterator[Finding]:
    targets = ctx.targets(ctx.train)
    if is_one_hot(targets[0]):
        targets = [each.argmax(1) for each in targets]
    if targets[0].numel() != len(targets[0]):
        raise Skipped("a sample has more than one target")
    if len(targets) < MIN_BATCHES or len(targets[0]) < MIN_BATCH_SIZE:
        raise Skipped("there are too few batches, or too small ones")
    batches = [each.flatten() for each in targets]
    everything = joined(batches)
    if len(everything.unique()) == 1:  # a large sorted set may have no other among those read
        if ctx.val and len(joined(ctx.targets(ctx.val)).unique()) > 1:
            only = everything[0].item()
            evidence = f"all of the first {len(batches)} batches hold only the target {only:g}"
            yield Finding("not_shuffled", evidence, SHUFFLE)
        return
    within = sum(len(each) * diversity(each) for each in batches if len(each) > 1) / len(everything)
    if within < (1 - SORTED) * diversity(everything):
        shown = batches[:: max(1, len(batches) // SHOWN)][:SHOWN]
        medians = ", ".join(f"{each.double().median():.3g}" for each in shown)
        evidence = f"the targets within a batch are nearly alike, and go through {medians}"
        yield Finding("not_shuffled", f"{evidence} over the epoch", SHUFFLE)


def is_one_hot(y: Tensor) -> bool:
    return y.dim() == 2 and bool(((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all())


def diversity(y: Tensor) -> float:
    """The chance that two labels differ, or the variance of numbers."""
    if y.is_floating_point():
        return float(y.double().var())
    counts = y.unique(return_counts=True)[1].double()
    return 1 - float((counts * (counts - 1)).sum()) / (len(y) * (len(y) - 1))
