"""Picks the columns of a log that hold the losses, accuracies, epoch, step and learning rate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from losslab.curves.names import (
    STAGES,
    is_validation,
    losses_among,
    normalize_name,
    spellings,
    words,
)
from losslab.errors import Failure

EPOCH = ("epoch", "epochs", "train_epoch")
GLOBAL_STEP = ("trainer_global_step", "train_global_step", "global_step")
STEP = (*GLOBAL_STEP, "step", "_step", "steps", "iteration", "iter", "batch")
LEARNING_RATE = (
    "lr",
    "learning_rate",
    "train_learning_rate",
    "lr_pg0",
    "lr_adam",
    "lr_adamw",
    "lr_sgd",
)
# A log without a loss is read with one of these error metrics in its place.
ERRORS = {"mse", "rmse", "mae", "nll", "ce", "bce", "error", "cost"}
SCORES = {"acc", "accuracy", "f1", "auc", "auroc", "r2", "iou", "dice", "score", "wer"}
MORE_ACCURACIES = {"train": [], "val": ["eval_top1", "metrics_accuracy_top1"]}
MAX_TESTS = 2  # A "test" set that is scored more often than this is really a validation set.


def is_relevant(name: str, named: list[str]) -> bool:
    """Whether a column may be needed, or is one that the user `named`. Others are not parsed."""
    listed = (*EPOCH, *STEP, *LEARNING_RATE, *MORE_ACCURACIES["val"], *map(normalize_name, named))
    if normalize_name(name) in listed or "loss" in normalize_name(name):
        return True
    if has_stage(name) and words(name) & (ERRORS | SCORES):
        return True
    return normalize_name(name) in spellings("train", "acc", bare=True)


def has_stage(name: str) -> bool:
    return is_validation(name) or is_training(name) or "test" in words(name)


def is_training(name: str) -> bool:
    return not words(name).isdisjoint(STAGES["train"])


@dataclass
class Choice:
    """For each of our names, the log's columns that add up to it, with notes for the user."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def choose(counts: dict[str, int], train: str | None, val: str | None) -> Choice:
    """The columns to read from a log.

    `counts` has each column's number of values. `train` and `val` are the loss columns that the
    user named, if any.
    """
    choice = Choice()
    by_normal_name = {
        normalize_name(name).removesuffix("_dataloader_idx_0"): name
        for name in counts
        if counts[name]
    }

    def first(names: Sequence[str], enough: float = 1) -> list[str]:
        """A list of the first column with `enough` values, or else of the one with the most.

        A column with few values is usually a summary of the whole run, not a curve.
        """
        found = [by_normal_name[name] for name in names if name in by_normal_name]
        full = [name for name in found if counts[name] >= enough]
        return (full or sorted(found, key=lambda name: -counts[name]))[:1]

    for key, names in {"epoch": EPOCH, "step": STEP, "lr": LEARNING_RATE}.items():
        choice.columns[key] = first(names)
    for stage, named in (("val", val), ("train", train)):
        taken = choice.columns.get("val/loss", [])
        bare = stage == "train"  # A plain "loss" or "acc" is taken to be a train metric.
        if named:
            loss = first([normalize_name(named)])
            if not loss:
                raise Failure(f"--{stage}-column names {named!r}, but there is no such column")
        else:
            validations = counts[taken[0]] if taken else 0
            loss = first(spellings(stage, "loss", bare), enough=max(2, validations / 2))
        others = [name for name in by_normal_name.values() if name not in (*taken, train, val)]
        choice.columns[f"{stage}/loss"] = loss or fallback_loss(stage, others, counts, choice.notes)
        accuracies = [*spellings(stage, "acc", bare), *MORE_ACCURACIES[stage]]
        choice.columns[f"{stage}/acc"] = first(accuracies)
    is_fastai = {"train_loss", "valid_loss", "accuracy"} <= by_normal_name.keys()
    if is_fastai and not choice.columns["val/acc"]:
        choice.columns["val/acc"] = first(["accuracy"])
        choice.columns["train/acc"] = first(spellings("train", "acc", bare=False))
        choice.notes.append("val/acc was read from accuracy, which fastai measures on validation.")
    if not (choice.columns["train/loss"] or choice.columns["val/loss"]):
        raise Failure("no loss was found; name the columns with --train-column and --val-column")
    return choice


def fallback_loss(
    stage: str, names: list[str], counts: dict[str, int], notes: list[str]
) -> list[str]:
    """The columns to add up as the loss of a stage that has no plain one. It adds to `notes`."""
    own = list(filter(is_validation if stage == "val" else is_training, names))
    if stage == "val" and not own:
        own = [name for name in names if "test" in words(name) and counts[name] > MAX_TESTS]
    own = [name for name in own if "step" not in words(name)] or own
    losses = losses_among(own)
    errors = [name for name in own if words(name) & ERRORS]
    if found := losses or errors[:1]:
        notes.append(f"{stage}/loss was read from {' + '.join(found)}.")
        return found
    unstaged = [name for name in losses_among(names) if not has_stage(name)]
    train_names = spellings("train", "loss", bare=True)
    if unclear := [name for name in unstaged if normalize_name(name) not in train_names]:
        raise Failure(f"cannot tell if {stage}/loss is in {unclear}; name it with --{stage}-column")
    if own and stage == "val":
        notes.append(f"These validation columns are not losses: {', '.join(own)}.")
    return []
