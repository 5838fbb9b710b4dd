"""Recognises losses and accuracies under the various names that people log them by."""

import re
from collections.abc import Iterable

from losslab.curves.history import Row

STAGES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "eval", "dev")}
METRICS = {
    "loss": ("loss", "total_loss", "loss_total"),
    "acc": ("acc", "accuracy", "sparse_categorical_accuracy"),
}


def normalize_name(name: str) -> str:
    """The name in lower case with underscores: `Val Loss` and `val/loss` both give `val_loss`."""
    return re.sub(r"[\s_/.-]+", "_", name.strip().casefold())


def words(name: str) -> set[str]:
    return set(normalize_name(name).split("_"))


def spellings(stage: str, metric: str, bare: bool) -> list[str]:
    """A metric's normalised names, likeliest first. `bare` adds those with no stage in them."""
    names = [f"{word}_{name}" for word in STAGES[stage] for name in METRICS[metric]]
    names += [f"{name}_{word}" for word in STAGES[stage] for name in METRICS[metric]]
    names += METRICS[metric] if bare else ()
    return [name + suffix for suffix in ("_epoch", "", "_step") for name in names]


def usual_names(logged: Row, stage: str) -> Row:
    """The loss and accuracy among the logged values, renamed `<stage>/loss` and `<stage>/acc`."""
    first_loader = {
        normalize_name(name.removesuffix("/dataloader_idx_0")): value
        for name, value in logged.items()
        if not re.search(r"/dataloader_idx_[1-9]\d*$", name)
    }
    found = {}
    for metric in METRICS:
        usual = f"{stage}/{metric}"
        known = [name for name in spellings(stage, metric, bare=True) if name in first_loader]
        if usual == "val/loss" and len(only := losses_among(first_loader)) == 1:
            known += only
        if usual in logged:
            found[usual] = logged[usual]
        elif known:
            found[usual] = first_loader[known[0]]
    return found


def losses_among(names: Iterable[str]) -> list[str]:
    return [name for name in names if "loss" in name.casefold()]


def is_validation(name: str) -> bool:
    return "/dataloader_idx_" in name or not words(name).isdisjoint(STAGES["val"])
