"""What a DataModule tells the library about itself."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Preprocesses(Protocol):
    def to_input(self, raw: Any) -> Any:
        """A batch of raw samples as the model takes it. `predict` and `export` apply it too."""


@dataclass
class DataInfo:
    """Each field is an optional attribute of the DataModule, by the same name.

    The run keeps this as data.json, so that `predict` and `export` need no training data.
    """

    input_shape: list[int] | None = None  # of one sample
    classes: list[str] | None = None
    columns: list[str] | None = None  # the inputs' names, for a table
    fingerprint: str | None = None  # changes when the data's files do
    targets: list[str] | None = None  # the outputs' names, for a regression
    fitted: dict[str, Any] | None = None  # preprocessing that was learnt from the training data
    has_test_set: bool = True
    splittable: bool = True  # whether several processes can share the training data

    @classmethod
    def of(cls, data: object) -> "DataInfo":
        found = {field.name: getattr(data, field.name, None) for field in fields(cls)}
        for name in ("input_shape", "classes", "columns", "targets"):
            if (values := found[name]) is not None:  # may be a tuple, a range or an array
                found[name] = values.tolist() if hasattr(values, "tolist") else list(values)
        return cls(**{name: value for name, value in found.items() if value is not None})

    def to_json(self) -> dict[str, Any]:
        defaults = asdict(DataInfo())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}
