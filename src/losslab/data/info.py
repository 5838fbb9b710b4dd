"""What a DataModule tells the library about its data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol, runtime_checkable

from losslab.errors import Failure


@dataclass
class DataInfo:
    """A run keeps this as data.json, so that `predict` and `export` need no training data."""

    input_shape: list[int] | None = None  # Of one sample.
    classes: list[str] | None = None
    columns: list[str] | None = None  # The names of a table's inputs.
    fingerprint: str | None = None  # Any text that changes when the data does.
    targets: list[str] | None = None  # The names of a regression's outputs.
    fitted: dict[str, Any] | None = None  # Preprocessing that was learnt from the training data.
    has_test_set: bool = True
    splittable: bool = True  # Whether the training data can be divided among several ranks.

    @classmethod
    def of(cls, data: object) -> "DataInfo":
        return data.losslab_info() if isinstance(data, DeclaresInfo) else cls.from_attributes(data)

    @classmethod
    def from_attributes(cls, data: object) -> "DataInfo":
        """Reads the three documented attributes, each only if it has the documented form."""
        shape, classes, columns = (
            list_at(data, name) for name in ("input_shape", "classes", "columns")
        )
        return cls(
            input_shape=shape if shape and all(type(size) is int for size in shape) else None,
            classes=classes if are_names(classes) else None,
            columns=columns if are_names(columns) else None,
        )

    def to_json(self) -> dict[str, Any]:
        defaults = asdict(DataInfo())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


@runtime_checkable
class DeclaresInfo(Protocol):
    def losslab_info(self) -> DataInfo:
        """Describes the data. No attribute of a DataModule that has this method is read."""


@runtime_checkable
class Preprocesses(Protocol):
    def to_input(self, raw: Any) -> Any:
        """Turns a batch of raw samples into the model's input. `predict` and `export` apply it."""


def list_at(data: object, attribute: str) -> list[Any]:
    """The attribute as a list if it is a sequence or an array, and otherwise an empty list."""
    try:
        value = getattr(data, attribute)
    except Failure:
        raise
    except Exception:  # It may be missing, or be a property that works only after `setup`.
        return []
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Sequence):
        return []
    return [each.item() if hasattr(each, "item") and not each.ndim else each for each in value]


def are_names(values: list[Any]) -> bool:
    """Whether these can be the names of classes or columns, and not a label for each sample."""
    are_simple = all(isinstance(each, str | int | float) for each in values)
    # A few may repeat: ImageNet has two classes called "crane".
    return are_simple and len(set(values)) > 0.9 * len(values)
