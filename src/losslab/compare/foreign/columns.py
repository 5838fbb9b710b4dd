"""Which of a log's columns hold the train and the validation loss."""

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
RATE = ("lr", "learning_rate", "train_learning_rate", "lr_pg0", "lr_adam", "lr_adamw", "lr_sgd")
ERRORS = {"mse", "rmse", "mae", "nll", "ce", "bce", "error", "cost"}  # may stand in for a loss
SCORES = {"acc", "accuracy", "f1", "auc", "auroc", "r2", "iou", "dice", "score", "wer"}
MORE_ACCURACIES = {"train": [], "val": ["eval_top1", "metrics_accuracy_top1"]}
MAX_TESTS = 2  # scored more often, a "test" set is a validation set


def is_known(name: str, named: list[str]) -> bool:
    """Whether it could matter, or the user has `named` it. Others are not parsed at all."""
    listed = (*EPOCH, *STEP, *RATE, *MORE_ACCURACIES["val"], *map(normalize_name, named))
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
    columns: dict[str, list[str]] = field(default_factory=dict)  # our name -> those to add up
    notes: list[str] = field(default_factory=list)


def choose(counts: dict[str, int], train: str | None, val: str | None) -> Choice:
    """`counts` is each column's number of values. `train` and `val` are the user's own choice."""
    choice = Choice()
    by_fold = {
        normalize_name(name).removesuffix("_dataloader_idx_0"): name
        for name in counts
        if counts[name]
    }

    def first(names: Sequence[str], enough: float = 1) -> list[str]:
        """The first with enough values, as one with few is a run's summary. Or else the fullest."""
        found = [by_fold[name] for name in names if name in by_fold]
        full = [name for name in found if counts[name] >= enough]
        return (full or sorted(found, key=lambda name: -counts[name]))[:1]

    for key, names in {"epoch": EPOCH, "step": STEP, "lr": RATE}.items():
        choice.columns[key] = first(names)
    for stage, named in (("val", val), ("train", train)):
        taken = choice.columns.get("val/loss", [])
        bare = stage == "train"  # a plain "loss" or "acc" is training's
        if named:
            loss = first([normalize_name(named)])
            if not loss:
                raise Failure(f"no column {named!r} for --{stage}-column")
        else:
            validations = counts[taken[0]] if taken else 0
            loss = first(spellings(stage, "loss", bare), enough=max(2, validations / 2))
        others = [name for name in by_fold.values() if name not in (*taken, train, val)]
        choice.columns[f"{stage}/loss"] = loss or stand_in(stage, others, counts, choice.notes)
        accuracies = [*spellings(stage, "acc", bare), *MORE_ACCURACIES[stage]]
        choice.columns[f"{stage}/acc"] = first(accuracies)
    if not (choice.columns["train/loss"] or choice.columns["val/loss"]):
        raise Failure("no loss; name the columns with --train-column and --val-column")
    return choice


def stand_in(stage: str, names: list[str], counts: dict[str, int], notes: list[str]) -> list[str]:
    """For a stage with no column that is plainly its loss. Whatever is decided is noted."""
    own = list(filter(is_validation if stage == "val" else is_training, names))
    if stage == "val" and not own:
        own = [name for name in names if "test" in words(name) and counts[name] > MAX_TESTS]
    own = [name for name in own if "step" not in words(name)] or own
    losses = losses_among(own)
    errors = [name for name in own if words(name) & ERRORS]
    if found := losses or errors[:1]:
        notes.append(f"{stage}/loss is {' + '.join(found)}")
        return found
    unstaged = [name for name in losses_among(names) if not has_stage(name)]
    train_names = spellings("train", "loss", bare=True)
    if unclear := [name for name in unstaged if normalize_name(name) not in train_names]:
        raise Failure(f"no {stage}/loss among {unclear}; name it with --{stage}-column")
    if own and stage == "val":
        notes.append(f"there is no validation loss, only {', '.join(own)}")
    return []
