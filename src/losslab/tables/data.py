"""The DataModule for a table: it reads the file, splits its rows and fits the preprocessing."""

import shlex
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from losslab.curves.names import normalize_name
from losslab.data.batches import Samples, batches
from losslab.data.info import DataInfo
from losslab.data.splits import Pool, SplitData
from losslab.errors import UsageError, require
from losslab.tables import leaks, legacy
from losslab.tables.columns import FEW, Column
from losslab.tables.description import describe_table
from losslab.tables.encoding import Encoder, fit_column, raw_matrix
from losslab.tables.reader import Options, Table, TableColumn
from losslab.tables.roles import has_id_name, has_time_name

Names = str | int | list[str | int] | None
MIN_BATCH, MAX_BATCH = 32, 1024
LARGEST_GROUP = 0.05  # A commoner value in an unnamed identifier means something like "none".


class TableData(SplitData):
    """Everything is read on first use, because `predict` runs without the training data."""

    def __init__(
        self,
        file: str,
        target: Names,
        task: Literal["classification", "regression"] | None = None,
        ignore: Names = None,
        keep: Names = None,
        group: str | int | None = None,
        time: str | int | Literal[False] | None = None,
        types: dict[Any, str] | None = None,
        decimal: Literal["point", "comma"] | None = None,
        header: bool | None = None,
        quotes: bool | None = None,
        batch_size: int | None = None,
        steps_per_epoch: int | None = None,  # A config from before version 0.4 lacks this.
        **options: Any,
    ) -> None:
        super().__init__(**options)
        require(batch_size is None or batch_size >= 1, "data.batch_size must be 1 or more")
        require(listed(target), "data.target must name a column")
        require(
            steps_per_epoch is None or steps_per_epoch >= 1,
            "data.steps_per_epoch must be 1 or more",
        )
        self.path, self.batch_size, self.steps_per_epoch = Path(file), batch_size, steps_per_epoch
        self.options = Options(
            target=listed(target),
            task=task,
            ignore=listed(ignore),
            keep=listed(keep),
            group=None if group is None else str(group),
            time=time if time is None or time is False else str(time),
            types=dict(types or {}),
            decimal=decimal and {"point": ".", "comma": ","}[decimal],
            header=header,
            quotes=quotes,
        )

    # Reading

    @cached_property
    def trained(self) -> dict[str, Any] | None:
        """The preprocessing of the run, or of its `init_from`, if those weights had this target."""
        fitted = self.seen.fitted or {}
        targets = [*map(normalize_name, fitted.get("targets", ()))]
        return fitted if targets == [*map(normalize_name, self.options.target)] else None

    @cached_property
    def table(self) -> Table:
        return Table(self.path, self.options, self.trained)

    @cached_property
    def inputs(self) -> list[TableColumn]:
        if self.trained:
            return [self.table.columns[index] for index in self.table.trained]
        inputs = [each for each in self.table.columns if each.role == "input"]
        require(inputs, f"{self.path} has no column to learn from")
        for each in inputs:
            self.table.file.column(each.name)  # This refuses a name that two columns share.
        return inputs

    @cached_property
    def formats(self) -> list[Column]:
        """How each input is read, with the step to which it is rounded when rows are compared."""
        columns = [each.column | {"name": each.name} for each in self.inputs]
        if self.trained:
            return columns
        steps = leaks.grid_steps(columns, [each.values for each in self.inputs])
        return [column | {"step": step} for column, step in zip(columns, steps, strict=True)]

    # Splitting

    @cached_property
    def group_column(self) -> TableColumn | None:
        """The column whose rows stay together: `data.group`, or an identifier that repeats."""
        for each in self.table.columns:
            if each.role == "group":
                return each
        named: list[tuple[int, TableColumn]] = []
        unnamed: list[tuple[int, TableColumn]] = []
        for each in (each for each in self.table.columns if each.role == "identifier"):
            counts = pd.Series(each.values).value_counts().drop("", errors="ignore")
            if counts.max() > 1 and (
                has_id_name(each.name) or counts.max() <= LARGEST_GROUP * counts.sum()
            ):
                (named if has_id_name(each.name) else unnamed).append((len(counts), each))
        if len(named) > 1:
            names = ", ".join(repr(each.name) for _, each in named)
            raise UsageError(
                f"{self.path}: several identifiers repeat: {names}. Say whose rows must stay on one "
                "side of the split, with data.group=NAME. To use one as an input: 'data.keep=[NAME]'"
            )
        if not (named or unnamed or self.trained):
            self.ask_about_hidden_groups()
        return min(named or unnamed, key=lambda pair: pair[0], default=(0, None))[1]

    def ask_about_hidden_groups(self) -> None:
        """Stops at an input such as `mouse`, from which a model could learn each target by heart."""
        kept = {self.table.columns[self.table.index("keep", k)].name for k in self.options.keep}
        for each in self.inputs if len(self.inputs) > 1 else ():
            may_be_group = each.name not in kept and each.column["kind"] in ("number", "category")
            if may_be_group and leaks.fixes_the_target(each.values, self.table.y):
                group, keep = f'data.group="{each.name}"', f'data.keep=["{each.name}"]'
                raise UsageError(
                    f"{self.path}: rows with the same {each.name!r} always have the same target.\n"
                    f"  If it says who or what a row is about, add {shlex.quote(group)}\n"
                    f"  If it is a measurement, add {shlex.quote(keep)}"
                )

    @cached_property
    def time_column(self) -> TableColumn | None:
        """The column to split by: `data.time`, or the first date with which the target drifts."""
        name, table = self.options.time, self.table
        if name is None and self.trained:
            name = self.trained.get("time") or False
        if name is False:
            return None
        if name is not None:
            found = table.columns[table.index("time", name)]
            require(
                found.column["kind"] != "category", f"data.time: {name!r} holds no dates or numbers"
            )
            return found
        for each in table.columns:
            kind = each.column.get("kind")
            is_time = kind == "date" or (kind == "number" and has_time_name(each.name))
            if is_time and each.role not in ("target", "group"):
                times = self.times_of(each)
                has_steps = kind == "date" or len(pd.unique(times)) > FEW
                if has_steps and leaks.drifts_with(times, table.y, bool(table.classes)):
                    return each
        return None

    def times_of(self, column: TableColumn) -> np.ndarray:
        """Numbers that put the rows in order. A `year` is refined by a `month` and a `day`."""
        times = column.values
        if normalize_name(column.name) == "year":
            by_name = {normalize_name(each.name): each for each in self.table.columns}
            for part in map(by_name.get, ("month", "day")):
                if not part or part.column.get("kind") != "number":
                    break
                times = 100 * times + part.values
        return np.nan_to_num(times, nan=-np.inf)

    @cached_property
    def row_ids(self) -> tuple[np.ndarray, int]:
        """Each row's id, and how many rows have copies but count as samples of their own."""
        values = [each.values for each in self.inputs]
        if self.trained and legacy.is_legacy(self.trained):
            return legacy.row_ids(self.formats, values, self.trained), 0
        ids = leaks.row_ids(self.formats, values)
        common = leaks.too_common(ids)
        return leaks.numbered_copies(ids, common) if common.any() else ids, int(common.sum())

    @cached_property
    def pool(self) -> Pool:
        y, classes, (ids, _) = self.table.y, self.table.classes, self.row_ids
        groups = None
        if group := self.group_column:
            values = pd.Series(group.values)
            is_empty = (values.isna() | (values == "")).to_numpy()
            if group.role == "group" and self.options.group and is_empty.any():
                raise UsageError(
                    f"data.group: {self.path}, line {self.table.lines[is_empty][0]} has no {group.name!r}"
                )
            texts = (
                values.astype(object)
                if group.column["kind"] == "category"
                else values.map("{:.0f}".format)
            )
            if self.trained and legacy.is_legacy(self.trained):
                texts = texts.map(legacy.plain_text)
            groups = np.where(is_empty, ids, pd.util.hash_array(texts.to_numpy(dtype=object)))
        strata = y
        if not classes:  # A regression is stratified by the tenths of its first target.
            strata = np.searchsorted(np.percentile(y[:, 0], range(10, 100, 10)), y[:, 0])
        times = self.times_of(self.time_column) if self.time_column else None
        return Pool(
            strata, ids, groups=groups, classes=classes, times=times, targets=None if classes else y
        )

    def split_notes(self) -> list[str]:
        notes = []
        if time := self.time_column:
            reason = "" if self.options.time else ", as the target drifts with it"
            notes.append(f"Time is {time.name!r}{reason}. For a random split: data.time=false")
        if group := self.group_column:
            note = f"Rows with the same {group.name!r} stay on one side"
            notes.append(
                note if self.options.group else f"{note}, unless it is in data.keep or data.ignore"
            )
        ids, too_common = self.row_ids
        if copies := len(ids) - len(pd.unique(ids)):
            notes.append(
                f"Rows with the same inputs stay on one side ({copies:,} repeat an earlier one)"
            )
        if too_common:
            notes.append(
                f"Too few rows differ to keep copies on one side, so {too_common:,} are split one by one"
            )
        if found := ", ".join(map(repr, self.giveaways()))[:400]:
            notes.append(f"Warning: the target follows almost exactly from {found}.")
            notes.append(
                "If that is not known yet for a new row, the scores are too good: see data.ignore"
            )
        return notes

    def describe(self) -> list[str]:
        return describe_table(self.table)

    # Preprocessing

    @cached_property
    def fitted(self) -> dict[str, Any]:
        """How the file was read, and the scales and levels of the training rows alone."""
        if self.trained:
            return self.trained
        self.check_splits()
        table, train = self.table, self.splits["train"]
        pairs = zip(self.formats, self.inputs, strict=True)
        fitted: dict[str, Any] = {
            "columns": [fit_column(column, each.values[train]) for column, each in pairs],
            "targets": [table.columns[index].name for index in table.targets],
            "target_columns": [table.columns[index].column for index in table.targets],
            "classes": table.classes,
            "group": self.group_column and self.group_column.name,
            "time": self.time_column and self.time_column.name,
            "separator": table.file.separator,
            "header": table.file.header if self.options.header is False else None,
        }
        if not table.classes:
            mean, std = table.y[train].mean(0), table.y[train].std(0)
            # float32 keeps seven digits, and cannot hold the square of a very large or small value.
            too_fine = (np.abs(mean) > 100 * std) | (std < 1e-15) | (std > 1e15)
            fitted |= {
                "mean": mean.tolist(),
                "std": std.tolist(),
                "float64": bool(too_fine[std > 0].any()),
            }
        return fitted

    def giveaways(self) -> list[str]:
        rows = np.random.default_rng(0).permutation(self.splits["train"])[: leaks.SAMPLE_ROWS]
        raw = raw_matrix(
            self.fitted["columns"], (each.values[rows] for each in self.inputs), len(rows)
        )
        return leaks.giveaways(self.columns, raw, self.table.y[rows], bool(self.table.classes))

    @property
    def columns(self) -> list[str]:
        return [column["name"] for column in self.fitted["columns"]]

    @property
    def classes(self) -> list[str] | None:
        return self.fitted["classes"]

    @property
    def fingerprint(self) -> str:
        return f"{int(self.pool.ids.sum()):x}"

    def losslab_info(self) -> DataInfo:
        return DataInfo(
            input_shape=[self.to_input(torch.zeros(1, len(self.columns))).shape[1]],
            classes=self.classes,
            columns=self.columns,
            fingerprint=self.fingerprint,
            targets=self.fitted["targets"],
            fitted=self.fitted,
            has_test_set=len(self.splits["test"]) > 0,
        )

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.fitted["columns"])

    def to_input(self, raw: Tensor) -> Tensor:
        return self.encoder(raw)

    def samples(self, split: str) -> Samples:
        """They stay on the CPU, because raw values need float64, which some devices lack."""
        rows, table = self.splits[split], self.table
        raw = raw_matrix(
            self.fitted["columns"], (each.values[rows] for each in self.inputs), len(rows)
        )
        floats = torch.float64 if self.fitted.get("float64") else torch.float32
        y = torch.as_tensor(table.y[rows], dtype=torch.long if table.classes else floats)
        return Samples(torch.from_numpy(raw), y, self.to_input, table.lines[rows])

    def loader(self, split: str) -> Any:
        samples = self.samples(split)
        if split != "train":
            return batches(samples, self.batch_size or MAX_BATCH)
        steps, least = (self.steps_per_epoch, MIN_BATCH) if self.steps_per_epoch else legacy.BATCHES
        default_size = int(np.clip(len(samples) // steps, least, MAX_BATCH))
        return batches(samples, self.batch_size or default_size, shuffle=True)


def listed(names: Names) -> list[str]:
    if isinstance(names, list):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]
