"""Batches that are sorted by their target."""

from collections.abc import Iterator

import torch
from torch import Tensor

from losslab.analysis.findings import Finding
from losslab.checks.lab import Lab, Skipped

SORTED = 0.6  # of the targets' variance lies between batches, beyond what chance puts there
MIN_BATCHES, MIN_BATCH_SIZE = 3, 4


def probe(lab: Lab) -> Iterator[Finding]:
    targets = lab.targets(lab.train)
    if (
        targets[0].dim() == 2
        and ((targets[0] == 0) | (targets[0] == 1)).all()
        and (targets[0].sum(1) == 1).all()
    ):
        targets = [each.argmax(1) for each in targets]  # one-hot
    if targets[0].numel() != len(targets[0]):
        raise Skipped("a sample has more than one target")
    if len(targets) < MIN_BATCHES or len(targets[0]) < MIN_BATCH_SIZE:
        raise Skipped("there are too few batches, or too small ones")
    batches = [each.flatten() for each in targets]
    everything = torch.cat(batches)
    if len(everything.unique()) == 1:  # as far as it was read
        if (
            lab.val
            and len(torch.cat([each.flatten() for each in lab.targets(lab.val)]).unique()) > 1
        ):
            evidence = f"all of the first {len(batches)} batches hold only the target {everything[0].item():g}"
            yield Finding("not_shuffled", evidence, "Give the training loader shuffle=True")
        return
    # The chance that two samples differ, or for numbers their variance
    within = sum(len(each) * diversity(each) for each in batches if len(each) > 1) / len(everything)
    if within < (1 - SORTED) * diversity(everything):
        firsts = [
            f"{each.double().median():.3g}" for each in batches[:: max(1, len(batches) // 6)][:6]
        ]
        evidence = f"the targets within a batch are nearly alike, and go through {', '.join(firsts)} over the epoch"
        yield Finding("not_shuffled", evidence, "Give the training loader shuffle=True")


def diversity(y: Tensor) -> float:
    if y.is_floating_point():
        return float(y.double().var())
    counts = y.unique(return_counts=True)[1].double()
    return 1 - float((counts * (counts - 1)).sum()) / (len(y) * (len(y) - 1))
