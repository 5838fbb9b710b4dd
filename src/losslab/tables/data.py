"""Your own CSV file: numbers, categories, dates and empty cells, and a column to predict."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from losslab.curves.names import normalize_name
from losslab.data.batches import Samples, batches, device_of
from losslab.data.info import DataInfo
from losslab.data.splits import Pool, SplitData
from losslab.errors import UsageError, require
from losslab.tables.columns import (
    Column,
    fit_column,
    kind_of,
    kind_of_values,
    plain_text,
    raw_numbers,
    values_of,
)
from losslab.tables.csv_input import CsvFile, NoHeader, is_empty
from losslab.tables.encoding import Encoder

log = logging.getLogger(__name__)
Names = str | int | list[str | int] | None
MAX_NUMERIC_CLASSES = 10  # a target with more whole numbers than this is a quantity
MIN_ROWS_PER_CLASS = 4  # on average; with fewer, whole numbers are a quantity too
MAX_CLASSES = 10_000
STEPS_PER_EPOCH = 100  # what the default batch size aims at, within these limits:
MIN_BATCH, MAX_BATCH = 16, 1024
KEPT_BITS = 32  # of a number's 53, when rows are compared: about ten digits
TOTAL_LABELS = ("total", "sum", "grand total")
NO_CLASS = ["", "na", "n/a", "#n/a", "nan", "null"]  # "None" and "-" are fair names for one


class TableData(SplitData):
    def __init__(
        self,
        file: str,
        target: Names,
        task: Literal["classification", "regression"] | None = None,
        ignore: Names = None,
        keep: Names = None,
        group: str | int | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(batch_size is None or batch_size >= 1, "data.batch_size must be 1 or more")
        self.path, self.task, self.batch_size = Path(file), task, batch_size
        self.named = {
            "target": listed(target),
            "ignore": listed(ignore),
            "group": listed(group),
            "keep": listed(keep),
        }
        require(self.named["target"], "data.target must name a column")

    # Reading. All of it is lazy, because `predict` runs without the training data.

    @cached_property
    def file(self) -> CsvFile:
        require(self.path.is_file(), f"data.file={self.path} is not a file")
        wanted = {normalize_name(name) for name in self.named["target"]}
        try:
            return CsvFile(self.path, wanted.issubset, "the target")
        except NoHeader:  # `position` will name the columns that there are
            return CsvFile(self.path, bool, "anything in it")

    def position(self, key: str, name: str) -> int:
        if (found := self.file.column(name)) is None:
            known = ", ".join(self.file.header)[:400]
            raise UsageError(f"{key}: {self.path} has no column {name!r}. It has: {known}")
        return found

    def positions(self, key: str) -> list[int]:
        return [self.position(f"data.{key}", name) for name in self.named[key]]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The rows that have a target."""
        targets, frame = self.positions("target"), self.file.read()
        if len(frame) and frame.iloc[-1, 0].casefold().rstrip(":") in TOTAL_LABELS:
            log.info("Left out as a total: line %d", frame.index[-1])
            frame = frame[:-1]
        unknown = np.zeros(len(frame), dtype=bool)
        for at in targets:
            unknown |= frame[at].str.casefold().isin(NO_CLASS).to_numpy()
            if kind_of_values(self.file, frame[at]) == "number":
                unknown |= is_empty(frame[at])
        require(not unknown.all(), f"data.target: {self.path} has no row with a target")
        if unknown.any():
            message = "%d of %d rows are left out: their target is empty or NA"
            log.warning(message, unknown.sum(), len(frame))
        return frame[~unknown]

    @cached_property
    def known(self) -> dict[str, Any] | None:
        """The run's own preprocessing, or that of its `init_from`, whose weights depend on it."""
        fitted = self.seen.fitted
        if not fitted or "columns" not in fitted:
            return None
        same_targets = [*map(normalize_name, fitted["targets"])] == [
            *map(normalize_name, self.named["target"])
        ]
        return fitted if same_targets else None

    @cached_property
    def inputs(self) -> list[Column]:
        if self.known:
            read = {normalize_name(column["name"]) for column in self.known["columns"]}
            for name in (*self.named["ignore"], *self.named["group"]):
                if normalize_name(name) in read:
                    raise UsageError(f"{name!r} cannot be left out: the run's weights read it")
            for name in self.named["keep"]:
                require(
                    normalize_name(name) in read,
                    f"data.keep: the run's weights do not read {name!r}",
                )
            self.read_as_in_training(self.file)
            return self.known["columns"]
        for at in set(self.positions("keep")) & set(self.positions("target")):
            raise UsageError(f"data.keep: {self.file.header[at]!r} is the target, and no input")
        taken = {at for key in ("target", "ignore", "group") for at in self.positions(key)}
        rows = self.frame.drop_duplicates()
        kinds = {at: kind_of(self.file, rows[at]) for at in rows.columns if at not in taken}
        kinds |= {at: kind_of_values(self.file, rows[at]) for at in self.positions("keep")}
        for kind in ("identifier", "constant"):
            if names := [repr(self.file.header[at]) for at in kinds if kinds[at] == kind]:
                log.info("Left out as %ss: %s", kind, ", ".join(names))
        used = [at for at, kind in kinds.items() if kind not in ("identifier", "constant")]
        require(used, f"{self.path} has no column to learn from")
        return [{"name": self.file.header[at], "kind": kinds[at]} for at in used]

    @cached_property
    def values(self) -> list[np.ndarray]:
        cells = (self.frame[self.position("data.file", column["name"])] for column in self.inputs)
        return [values_of(self.file, *pair) for pair in zip(cells, self.inputs, strict=True)]

    @cached_property
    def labelled(self) -> tuple[np.ndarray, list[str] | None]:
        """Class numbers and the classes, or (rows, targets) and None."""
        columns = [self.frame[at] for at in self.positions("target")]
        task = self.task
        if self.known:
            task = "classification" if self.known["classes"] else "regression"
            differs = f"data.task={self.task}, but the run's weights are for {task}"
            require(self.task in (None, task), differs)
        if task == "regression" or all(kind_of_values(self.file, c) == "number" for c in columns):
            y = np.stack([self.file.numbers(cells) for cells in columns], axis=1)
            if len(lines := self.frame.index[~np.isfinite(y).all(axis=1)]):
                raise UsageError(f"{self.path}, line {lines[0]}: the target is not finite")
            if task == "regression" or (task is None and not looks_like_classes(y)):
                return y, None
            numbers, codes = np.unique(y[:, 0], return_inverse=True)
            found = [f"{number:.15g}" for number in numbers]
        else:
            codes, names = pd.factorize(one_spelling(columns[0], self.known), sort=True)
            found = names.tolist()
        if len(columns) > 1:
            raise UsageError("data.target: several targets must all be numbers, for regression")
        classes = self.known["classes"] if self.known else found
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UsageError(f"data.target has {len(classes)} classes, not 2 to {MAX_CLASSES}")
        unknown = sorted(set(found) - set(classes))
        require(not unknown, f"data.target has classes that the run lacks: {unknown[:9]}")
        return pd.Index(classes).get_indexer(found)[codes], classes

    @cached_property
    def content(self) -> pd.DataFrame:
        """What identifies a row: its inputs, to the digits that any program keeps when it saves."""
        names = [normalize_name(column["name"]) for column in self.inputs]
        named = dict(zip(names, self.values, strict=True))
        return pd.DataFrame({name: rounded(named[name]) for name in sorted(named)})

    @cached_property
    def repeats_by_chance(self) -> bool:
        """Equal rows are copies, unless the columns have so few values that any row expects a twin."""
        if self.known:
            return self.known["repeats_by_chance"]
        chance = 1.0  # that two rows are equal, if the columns are independent
        for _, cells in self.content.items():
            chance *= (cells.value_counts(normalize=True, dropna=False) ** 2).sum()
        return bool(len(self.content) * chance >= 1)

    @cached_property
    def pool(self) -> Pool:
        y, classes = self.labelled
        ids = pd.util.hash_pandas_object(self.content, index=False)
        if self.repeats_by_chance:
            nth = ids.groupby(ids).cumcount()
            ids = ids + nth.astype(np.uint64)  # each is then a sample of its own
        groups = None
        for at in self.positions("group"):
            cells = self.frame[at]
            if len(empty := cells[is_empty(cells)]):
                raise UsageError(f"data.group: {self.file.where(cells, empty.iloc[0])} is empty")
            groups = pd.util.hash_array(values_of(self.file, cells, {"kind": "category"}))
        strata = y
        if not classes:  # a regression is stratified by tenths of its first target
            strata = np.searchsorted(np.percentile(y[:, 0], range(10, 100, 10)), y[:, 0])
        return Pool(strata, ids.to_numpy(), groups=groups, classes=classes)

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """Scaling, filling and levels, from the training rows alone."""
        if self.known:
            return self.known
        self.check_splits()
        train = self.splits["train"]
        y, classes = self.labelled
        columns = [fit_column(c, v[train]) for c, v in zip(self.inputs, self.values, strict=True)]
        task = f"{len(classes)} classes" if classes else "regression"
        log.info("%s, %d rows: %s from %d columns", self.path.name, len(y), task, len(columns))
        targets = [self.file.header[at] for at in self.positions("target")]
        fitted: dict[str, Any] = {"columns": columns, "targets": targets, "classes": classes}
        if not classes:
            fitted |= {"mean": y[train].mean(0).tolist(), "std": y[train].std(0).tolist()}
        return fitted | {
            "repeats_by_chance": self.repeats_by_chance,
            "separator": self.file.separator,
            "decimal_marks": sorted(self.file.marks),
        }

    # What the library and the model are told

    @property
    def columns(self) -> list[str]:
        return [column["name"] for column in self.fitted["columns"]]

    @property
    def classes(self) -> list[str] | None:
        return self.fitted["classes"]

    @property
    def targets(self) -> list[str]:
        return self.fitted["targets"]

    @property
    def input_shape(self) -> list[int]:
        return [self.to_input(torch.zeros(1, len(self.columns))).shape[1]]

    @property
    def fingerprint(self) -> str:
        return f"{int(self.pool.ids.sum()):x}"

    def losslab_info(self) -> DataInfo:
        has_test_set = len(self.splits["test"]) > 0
        return DataInfo(
            self.input_shape,
            self.classes,
            self.columns,
            self.fingerprint,
            self.targets,
            self.fitted,
            has_test_set,
        )

    # From cells to the model's input

    def read_as_in_training(self, file: CsvFile) -> None:
        """A few rows may not show what the point in 80.000 means."""
        if self.known and file.separator == self.known["separator"]:
            file.usual_marks = set(self.known["decimal_marks"])

    def raw(self, values: list[np.ndarray]) -> Tensor:
        """(rows, columns): numbers, dates in days, and categories by their place."""
        pairs = zip(self.fitted["columns"], values, strict=True)
        return torch.from_numpy(np.stack([raw_numbers(*pair) for pair in pairs], 1, dtype=float))

    def raw_from_cells(self, file: CsvFile, cells: list[pd.Series]) -> Tensor:
        """From another file's cells, a series for each of `columns`."""
        pairs = zip(cells, self.fitted["columns"], strict=True)
        return self.raw([values_of(file, *pair) for pair in pairs])

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.fitted["columns"])

    def to_input(self, raw: Tensor) -> Tensor:
        return self.encoder(raw)

    def loader(self, split: str) -> Any:
        rows, device = self.splits[split], device_of(self)
        y, classes = self.labelled
        x = self.raw([values[rows] for values in self.values]).to(device)
        target = torch.as_tensor(y[rows], dtype=torch.long if classes else torch.float32)
        samples = Samples(x, target.to(device), self.to_input, self.frame.index.to_numpy()[rows])
        if split != "train":
            return batches(samples, self.batch_size or MAX_BATCH)
        default_size = int(np.clip(len(rows) // STEPS_PER_EPOCH, MIN_BATCH, MAX_BATCH))
        return batches(samples, self.batch_size or default_size, shuffle=True)


def looks_like_classes(y: np.ndarray) -> bool:
    """Whether these (rows, targets) are one column of a few whole numbers."""
    most = min(MAX_NUMERIC_CLASSES, len(y) / MIN_ROWS_PER_CLASS)
    return bool(y.shape[1] == 1 and (y % 1 == 0).all() and len(np.unique(y)) <= most)


def one_spelling(cells: pd.Series, known: dict[str, Any] | None) -> pd.Series:
    """Yes and YES are one class, under its commonest spelling. The letters a and A are two."""
    names = cells.value_counts().index.tolist()
    if known and known["classes"]:  # the run's own spelling goes first
        names = known["classes"] + names
    first_by_key: dict[str, str] = {}
    spelling = {}
    for name in names:
        key = plain_text(name) if len(name) > 1 else name
        spelling[name] = first_by_key.setdefault(key, name)
    return cells.map(spelling)


def rounded(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return values
    fraction, exponent = np.frexp(values)
    shortened = np.ldexp(np.round(fraction * 2**KEPT_BITS), exponent - KEPT_BITS)
    return shortened + 0.0  # makes -0.0 into 0.0, as the two would hash differently


def listed(names: Names) -> list[str]:
    if isinstance(names, list):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]
