"""Which of a log's columns hold the train and the validation loss."""

from dataclasses import dataclass, field

from losslab.analysis.names import STAGES, fold, is_validation, spellings, words
from losslab.errors import Failure

EPOCH = ("epoch", "epochs", "train_epoch")
STEP = (
    "trainer_global_step",
    "train_global_step",
    "global_step",
    "step",
    "_step",
    "steps",
    "iteration",
    "iter",
    "batch",
)
RATE = ("lr", "learning_rate", "train_learning_rate", "lr_pg0", "lr_adam", "lr_adamw", "lr_sgd")
ERRORS = {"mse", "rmse", "mae", "nll", "ce", "bce", "error", "cost"}  # may stand in for a loss
MORE_ACCURACIES = {"train": [], "val": ["eval_top1", "metrics_accuracy_top1"]}


def is_known(name: str, named: list[str]) -> bool:
    """Whether it could matter, or the user has `named` it. Others are not parsed at all."""
    listed = (*EPOCH, *STEP, *RATE, *MORE_ACCURACIES["val"], *map(fold, named))
    if fold(name) in listed or "loss" in fold(name):
        return True
    is_staged = is_validation(name) or words(name) & {"test", *STAGES["train"]}
    measures = ERRORS | {
        "acc",
        "accuracy",
        "f1",
        "auc",
        "auroc",
        "r2",
        "iou",
        "dice",
        "score",
        "wer",
    }
    return bool(is_staged and words(name) & measures) or fold(name) in spellings(
        "train", "acc", True
    )


@dataclass
class Choice:
    columns: dict[str, list[str]] = field(default_factory=dict)  # our name -> those to add up
    notes: list[str] = field(default_factory=list)


def choose(counts: dict[str, int], train: str | None, val: str | None) -> Choice:
    """`counts` is each column's number of values. `train` and `val` are the user's own choice."""
    choice, by_fold = (
        Choice(),
        {fold(name).removesuffix("_dataloader_idx_0"): name for name in counts if counts[name]},
    )

    def first(names: list[str] | tuple[str, ...], enough: float = 1) -> list[str]:
        """A name with a value or two among many rows is a run's summary."""
        found = [by_fold[name] for name in names if name in by_fold]
        return [name for name in found if counts[name] >= enough][:1] or sorted(
            found, key=lambda n: -counts[n]
        )[:1]

    for key, names in {"epoch": EPOCH, "step": STEP, "lr": RATE}.items():
        choice.columns[key] = first(names)
    for stage, named in (("val", val), ("train", train)):
        validations = sum(counts[name] for name in choice.columns.get("val/loss", [])[:1])
        usual = first(spellings(stage, "loss", bare=stage == "train"), max(2, validations / 2))
        if named and not (usual := first([fold(named)])):
            raise Failure(f"no column {named!r} for --{stage}-column")
        taken = choice.columns.get("val/loss", [])
        others = [name for name in by_fold.values() if name not in (*taken, train, val)]
        choice.columns[f"{stage}/loss"] = usual or stand_in(stage, others, counts, choice.notes)
        accuracies = [*spellings(stage, "acc", bare=stage == "train"), *MORE_ACCURACIES[stage]]
        choice.columns[f"{stage}/acc"] = first(accuracies)
    if not (choice.columns["train/loss"] or choice.columns["val/loss"]):
        raise Failure("no loss; name the columns with --train-column and --val-column")
    return choice


def stand_in(stage: str, names: list[str], counts: dict[str, int], notes: list[str]) -> list[str]:
    """For a stage with no column that is plainly its loss. Whatever is decided is noted."""
    own = [
        name
        for name in names
        if (is_validation(name) if stage == "val" else words(name) & {*STAGES["train"]})
    ]
    if stage == "val" and not own:  # scored again and again, a "test" set is a validation set
        own = [name for name in names if "test" in words(name) and counts[name] > 2]
    own = [name for name in own if "step" not in words(name)] or own
    losses = [name for name in own if "loss" in fold(name)]
    errors = [name for name in own if words(name) & ERRORS]
    unstaged = [
        name
        for name in names
        if "loss" in fold(name)
        and not is_validation(name)
        and not words(name) & {"test", *STAGES["train"]}
    ]
    if found := losses or errors[:1]:
        notes.append(f"{stage}/loss is {' + '.join(found)}")
        return found
    if unclear := [name for name in unstaged if fold(name) not in spellings("train", "loss", True)]:
        raise Failure(f"no {stage}/loss among {unclear}; name it with --{stage}-column")
    if own and stage == "val":
        notes.append(f"there is no validation loss, only {', '.join(own)}")
    return []
