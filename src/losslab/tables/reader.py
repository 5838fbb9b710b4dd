"""Reads a whole table for training: its header, its target, and each other column's role."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.errors import Failure, UsageError, require
from losslab.tables import legacy
from losslab.tables.columns import (
    FEW,
    BadCell,
    Column,
    Reading,
    TwoReadings,
    Values,
    parse_type,
    read_as_trained,
    read_column,
)
from losslab.tables.file import Cells, NoHeader, StrayQuote, TableFile
from losslab.tables.roles import has_id_name, role_of

MIN_ROWS_PER_CLASS = 4  # On average. With fewer, whole numbers are a quantity and not classes.
MAX_CLASSES = 10_000
MAX_QUESTIONS = 5
TOTAL_LABELS = ("total", "totals", "sum", "grand total", "average", "mean")
MAY_MEAN_MISSING = ("na", "n/a", "#n/a", "nan", "null")  # "None" and "-" are fair names of classes.


@dataclass
class Options:
    """The settings of conf/data/table.yaml that say how to read the file."""

    target: list[str]
    task: Literal["classification", "regression"] | None
    ignore: list[str]
    keep: list[str]
    group: str | None
    time: str | bool | None
    types: dict[str, Any]
    decimal: str | None
    header: bool | None
    quotes: bool | None


@dataclass
class TableColumn:
    name: str
    role: str  # target, input, group, identifier, constant or ignored
    first_cell: str
    column: Column = field(default_factory=dict)
    values: Values = None


class Table:
    """`fitted` is the record of the run whose weights will be used, if there is one."""

    def __init__(self, path: Path, options: Options, fitted: dict[str, Any] | None) -> None:
        require(path.is_file(), f"data.file={path} is not a file")
        self.path, self.options, self.fitted = path, options, fitted
        self.notes: list[str] = []  # What was left out, for the user to see.
        self.questions: list[tuple[int, Failure]] = []
        self.file = self.open_file()
        self.types = {
            self.index("types", key): parse_type(text) for key, text in options.types.items()
        }
        try:
            cells = self.file.read()
        except StrayQuote as error:
            advice = "If quotation marks are plain text here, add data.quotes=false"
            raise UsageError(
                f"{error}.\n  {advice}.\n  If it is one long cell, add data.quotes=true"
            ) from None
        require(len(cells[0].lines), f"{path} has no rows below its header")

        self.targets = [self.index("target", name) for name in options.target]
        kept = self.rows_with_a_target(cells)
        self.lines, self.columns = cells[0].lines[kept], []
        roles = self.given_roles()
        for index in range(len(cells)):
            own = cells[index].select(kept)
            self.columns.append(self.read(index, own, roles.get(index)))
            cells[index].chunks = []  # This frees the text, which is as large as the file.
        self.ask()
        self.y, self.classes = self.target_values()

    def open_file(self) -> TableFile:
        options, file = self.options, TableFile(self.path, self.options.quotes)
        if options.header is False:
            file.number_columns()
            return file
        try:
            file.find_header(options.target)
        except NoHeader:  # `index` will list the columns that there are.
            file.find_header()
        if options.header is None and not self.fitted and file.header_looks_like_data():
            raise UsageError(
                f"{self.path}, line {file.header_line}: {', '.join(file.header)[:80]} could be the "
                "header or a row of data.\n  If the file has no header, add data.header=false: its "
                "columns are then called 1, 2 and so on.\n  If this is the header, add data.header=true"
            )
        return file

    def index(self, key: str, name: object) -> int:
        """The column that a setting names. In `data.types`, its number will do too."""
        index, header = self.file.column(str(name)), self.file.header
        if (
            index is None
            and key == "types"
            and str(name).isdecimal()
            and 0 < int(str(name)) <= len(header)
        ):
            return int(str(name)) - 1
        if index is None:
            known = ", ".join(header)[:400]
            raise UsageError(f"data.{key}: {self.path} has no column {name!r}. It has: {known}")
        return index

    def given_roles(self) -> dict[int, str]:
        """The roles that the settings, or the run's weights, have fixed."""
        options, fitted = self.options, self.fitted
        roles = {self.index("keep", name): "input" for name in options.keep}
        for index in roles.keys() & set(self.targets):
            raise UsageError(f"data.keep: {self.file.header[index]!r} is the target, and no input")
        left_out = {self.index("ignore", name): "ignored" for name in options.ignore}
        if group := options.group or (fitted or {}).get("group"):
            if options.group or self.file.column(group) is not None:
                left_out[self.index("group", group)] = "group"
        if fitted:
            self.trained = {self.index("file", each["name"]): each for each in fitted["columns"]}
            for index in left_out.keys() & self.trained.keys():
                name = self.file.header[index]
                raise UsageError(f"{name!r} cannot be left out: the run's weights read it")
            for index in roles.keys() - self.trained.keys():
                raise UsageError(
                    f"data.keep: the run's weights do not read {self.file.header[index]!r}"
                )
            roles = dict.fromkeys(range(len(self.file.header)), "ignored") | dict.fromkeys(
                self.trained, "input"
            )
        return roles | left_out | dict.fromkeys(self.targets, "target")

    def rows_with_a_target(self, cells: list[Cells]) -> np.ndarray:
        lines, kept = cells[0].lines, np.ones(len(cells[0].lines), dtype=bool)
        for what, skipped in {
            "above the header": [line for line, _ in self.file.titles],
            "that repeat the header": self.file.repeated_headers,
        }.items():
            if skipped:
                self.notes.append(f"Left out, {what}: {listed_lines(skipped)}")
        label = cells[0].chunks[-1].rpartition("\0")[2]
        if label.casefold().rstrip(":") in TOTAL_LABELS and cells[0].texts().count(label) == 1:
            self.notes.append(f"Left out, as a total: line {lines[-1]}")
            kept[-1] = False
        self.target_readings, is_row = {}, kept.copy()
        for index in self.targets:
            try:
                reading = self.target_readings[index] = self.read_target(
                    index, cells[index].select(is_row)
                )
            except (TwoReadings, BadCell) as question:
                self.questions.append((index, question))
                continue
            is_category = reading.column["kind"] == "category"
            kept[is_row] &= ~np.asarray(
                reading.values == "" if is_category else np.isnan(reading.values)
            )
        require(kept.any(), f"data.target: {self.path} has no row with a target")
        if (unknown := is_row & ~kept).any():
            count = f"{unknown.sum():,} of {is_row.sum():,} rows"
            self.notes.append(
                f"Left out, as they have no target: {count} ({listed_lines(lines[unknown])})"
            )
        for index, (column, values) in self.target_readings.items():
            self.target_readings[index] = Reading(column, values[kept[is_row]])
        return kept

    def read_target(self, index: int, cells: Cells) -> Reading:
        declared, task, fitted = self.types.get(index, {}), self.options.task, self.fitted
        if fitted:
            trained_task = "classification" if fitted["classes"] else "regression"
            require(
                task in (None, trained_task),
                f"data.task={task}, but the run's weights are for {trained_task}",
            )
            if legacy.is_legacy(fitted) and fitted["classes"]:
                return Reading({"kind": "category"}, legacy.read_classes(cells, fitted["classes"]))
            column = fitted.get("target_columns", [{"kind": "number"}] * len(self.targets))[
                self.targets.index(index)
            ]
            return Reading(
                column,
                self.read_trained(index, cells, column | {"levels": fitted["classes"] or []}),
            )
        if task == "regression":
            declared = declared or {"kind": "number"}
        try:
            reading = read_column(cells, declared, {"decimal": self.options.decimal})
        except (TwoReadings, BadCell):
            if task != "classification" or declared:
                raise
            return read_column(cells, {"kind": "category"})
        is_boolean = reading.column["kind"] == "number" and re.search(
            "(?i)true|false", cells.chunks[0]
        )
        if reading.column["kind"] in ("date", "time") or (is_boolean and not declared):
            reading = read_column(cells, {"kind": "category", "anycase": True, "skipna": True})
        elif reading.column["kind"] == "category" and not declared:
            check_class_names(cells, list(reading.values.categories))
        return reading

    def read_trained(self, index: int, cells: Cells, column: Column) -> Values:
        assert self.fitted
        return read_trained(
            cells, column, self.fitted, self.file.separator, self.types.get(index, {})
        )

    def read(self, index: int, cells: Cells, role: str | None) -> TableColumn:
        name = self.file.header[index]
        found = TableColumn(name, role or "input", cells.chunks[0].partition("\0")[0])
        is_time = self.options.time not in (None, False) and index == self.index(
            "time", self.options.time
        )
        try:
            if role == "target":
                found.column, found.values = self.target_readings.get(index, ({}, None))
            elif role == "input" and self.fitted:
                found.column = self.trained[index]
                found.values = self.read_trained(index, cells, found.column)
            elif role != "ignored" or is_time:
                # An identifier's values are only compared, so it does not matter what they mean.
                is_id = role == "group" or (has_id_name(name) and not is_time)
                declared = self.types.get(index, {"kind": "category"} if is_id else {})
                reading = read_column(cells, declared, {"decimal": self.options.decimal})
                found.column, found.values = reading
                is_only_input = len(self.file.header) == len(self.targets) + 1
                found.role = role or role_of(name, reading, is_only_input)
        except (TwoReadings, BadCell) as question:
            self.questions.append((index, question))
        return found

    def ask(self) -> None:
        """Stops with the columns that could not be read, and the overrides that settle them."""
        lines = []
        for index, question in self.questions[:MAX_QUESTIONS]:
            name = normalize_name(self.file.header[index])
            is_plain = re.fullmatch(r"\w+", name, re.ASCII) and len(self.file.indices[name]) == 1
            key = f"+data.types.{name if is_plain else index + 1}"
            if isinstance(question, TwoReadings):
                lines.append(f"{question}. Add one of:")
                overrides = {
                    (f'{key}="{text}"' if " " in text else f"{key}={text}"): meaning
                    for text, meaning in question.options.items()
                }
                lines += [
                    f"  {shlex.quote(text):<44} # {meaning}" for text, meaning in overrides.items()
                ]
            elif self.fitted or index in self.types:
                lines.append(str(question))
            else:
                lines.append(f"{question}. Correct it, delete its row, or add {key}=category")
        if len(self.questions) > MAX_QUESTIONS:
            lines.append(f"{len(self.questions) - MAX_QUESTIONS} more columns are unclear.")
        if sum("number 1,234.5" in getattr(each, "options", ()) for _, each in self.questions) > 1:
            lines.append(
                "To settle all such numbers at once, add data.decimal=point or data.decimal=comma"
            )
        require(not lines, "\n".join(lines))

    def target_values(self) -> tuple[np.ndarray, list[str] | None]:
        """Class numbers and the classes' names, or a (rows, targets) array and None."""
        readings = list(self.target_readings.values())
        task = self.options.task
        if self.fitted:
            task = "classification" if self.fitted["classes"] else "regression"
        if all(each.column["kind"] == "number" for each in readings):
            y = np.stack([each.values for each in readings], axis=1)
            if task == "regression" or (task is None and not looks_like_classes(y)):
                return y, None
            numbers, codes = np.unique(y[:, 0], return_inverse=True)
            found = [f"{number:.15g}" for number in numbers]
        else:
            require(task != "regression", "data.task=regression needs a target that is a number")
            codes, names = pd.factorize(np.asarray(readings[0].values), sort=True)
            found = names.tolist()
        require(
            len(readings) == 1, "data.target: several targets must all be numbers, for regression"
        )
        classes = self.fitted["classes"] if self.fitted else found
        count = len(classes)
        require(
            2 <= count <= MAX_CLASSES, f"data.target has {count} classes, not 2 to {MAX_CLASSES}"
        )
        unknown = sorted(set(found) - set(classes))
        require(not unknown, f"data.target has classes that the run lacks: {unknown[:9]}")
        return pd.Index(classes).get_indexer(found)[codes], classes


def read_trained(
    cells: Cells, column: Column, fitted: dict[str, Any], separator: str, declared: Column
) -> Values:
    """A column that the run's weights read, from a file that has this separator."""
    if legacy.is_legacy(fitted):
        return legacy.read_values(cells, column, fitted, separator)
    return read_as_trained(cells, column, declared, trust_mark=separator == fitted["separator"])


def check_class_names(cells: Cells, names: list[str]) -> None:
    """Asks if a class is called NA or the like, or if two classes differ only in letter case."""
    missing = [name for name in names if name.casefold() in MAY_MEAN_MISSING]
    first = {name.casefold(): name for name in reversed(names)}
    respelt = [name for name in names if first[name.casefold()] != name]
    options = {"category": "a class of its own"}
    if respelt:
        options["category anycase"] = f"the same class as {first[respelt[0].casefold()]!r}"
    if missing:
        options["category skipna"] = f"a missing target ({missing[0]!r})"
    if respelt and missing:
        options["category anycase skipna"] = "both of those"
    if len(options) > 1:
        raise TwoReadings(cells, (respelt or missing)[0], options)


def looks_like_classes(y: np.ndarray) -> bool:
    """Whether these (rows, targets) are one column of a few whole numbers."""
    most = min(FEW, len(y) / MIN_ROWS_PER_CLASS)
    return bool(y.shape[1] == 1 and (y % 1 == 0).all() and len(np.unique(y)) <= most)


def listed_lines(lines: Any) -> str:
    shown = ", ".join(map(str, lines[:3]))
    return f"line {shown}" if len(lines) == 1 else f"lines {shown}{', ...' * (len(lines) > 3)}"
