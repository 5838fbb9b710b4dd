"""A table's columns: what kind each is, and how its cells become numbers."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from losslab.analysis.names import fold
from losslab.errors import Failure
from losslab.files.csv_input import CsvFile, is_empty
from losslab.files.numbers import Ambiguous, parse_number

# Plain data: "name", "kind" (number, date or category), and what `fit_column` adds
Column = dict[str, Any]

MOSTLY = 0.9  # a column with this share of numbers is numeric, and its other cells are errors
DISTINCT_TEXT = 0.5  # text with more different values than this share of the rows is no category
DISTINCT_IDS = 0.25  # nor is a column with this share, if its name says that it numbers the rows
MAX_LEVELS = 250  # the commonest of a category; rarer ones count as unseen
ID_NAME = re.compile(r"^$|(^|_)(id|uuid|guid|index|key|number|no|nr|row|rownames)$|^(id|unnamed:)_")
CAMEL_ID = re.compile(r"[a-z](Id|ID)$")
DAY_AND_MONTH = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b")
DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d|\d{{4}}-\d\d$|{DAY_AND_MONTH.pattern}"
    r"|(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ].*\d\d",
    re.IGNORECASE,
)


def is_number(file: CsvFile, cell: str) -> bool:
    try:
        parse_number(cell, file.marks)
    except ValueError as error:
        return isinstance(error, Ambiguous)
    return True


def kind_of_values(file: CsvFile, cells: pd.Series) -> str:
    filled = cells[~is_empty(cells)]
    some = filled.iloc[:: max(1, len(filled) // 1000)]
    if len(some) and np.mean([is_number(file, cell) for cell in some]) >= MOSTLY:
        # A few words among few numbers, as in 1, 2, 3 and "more", are levels.
        few = filled.nunique() <= 10 and not all(is_number(file, cell) for cell in filled.unique())
        return "category" if few else "number"
    if len(some) and np.mean([bool(DATE.match(cell)) for cell in some]) >= MOSTLY:
        with suppress(ValueError):
            pd.to_datetime(some.iloc[:20], format="mixed", utc=True)
            return "date"
    return "category"


def kind_of(file: CsvFile, cells: pd.Series) -> str:
    """Also "constant" or "identifier", which are left out."""
    empty, name = is_empty(cells), file.header[cells.name]
    distinct = cells[~empty].nunique()
    if distinct + empty.any() <= 1:
        return "constant"
    kind, share = kind_of_values(file, cells), distinct / len(cells)
    named = ID_NAME.search(fold(name)) or CAMEL_ID.search(name)
    if kind == "category":
        return (
            "identifier"
            if share > (DISTINCT_IDS if named else DISTINCT_TEXT) and distinct > 10
            else kind
        )
    if kind == "number" and (np.nan_to_num(values := file.numbers(cells)) % 1 == 0).all():
        counts_rows = values[0] in (0, 1) and (np.diff(values) == 1).all() and len(file.header) > 2
        if counts_rows or (named and share > DISTINCT_IDS):
            return "identifier"
        if named and name.lower().endswith("id"):  # a shop's number, say, has no order
            return "category"
    return kind


def days(file: CsvFile, cells: pd.Series, column: Column) -> np.ndarray:
    """Since 1970. Notes in `column` whether the day comes first, for files that do not show it."""
    codes, values = pd.factorize(cells.mask(is_empty(cells)))
    unclear = [match for value in values if (match := DAY_AND_MONTH.match(value))]
    day_first = column.get("day_first")
    if shown := {int(m[1]) > 12 for m in unclear if max(int(m[1]), int(m[2])) > 12}:
        day_first = max(shown)
        column.setdefault("day_first", day_first)
    if len(shown) > 1 or (unclear and day_first is None):
        problem = "could have the day or the month first; write dates as YYYY-MM-DD"
        raise Failure(f"{file.where(cells, unclear[0].string)} {problem}")
    if day_first:  # swapped here, as pandas's `dayfirst` would turn a YYYY-MM-DD round too
        texts = [re.sub(f"^{DAY_AND_MONTH.pattern}", r"\2/\1/\3", value) for value in values]
    else:
        texts = list(values)
    dates = pd.to_datetime(
        pd.Series(texts, dtype=object), format="mixed", errors="coerce", utc=True
    )
    for value in values[dates.isna().to_numpy()]:
        raise Failure(f"{file.where(cells, value)} is not a date")
    elapsed = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return np.append(elapsed.to_numpy(float), np.nan)[codes]


def values_of(file: CsvFile, cells: pd.Series, column: Column) -> np.ndarray:
    """Numbers with NaN for an empty cell, or for a category its text with "" for one."""
    if column["kind"] == "category":
        codes, values = pd.factorize(cells.mask(is_empty(cells), ""))
        return np.array([re.sub(r"^(\d+)[.,]0$", r"\1", v.casefold()) for v in values], object)[
            codes
        ]
    numbers = days(file, cells, column) if column["kind"] == "date" else file.numbers(cells)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def fit_column(column: Column, values: np.ndarray) -> Column:
    """From the training rows' values."""
    if column["kind"] == "category":
        counts = (
            pd.Series(values)
            .value_counts()
            .sort_index()
            .sort_values(ascending=False, kind="stable")
        )
        return column | {"levels": counts.index[:MAX_LEVELS].tolist()}
    known = values[~np.isnan(values)]
    low, centre, high = np.percentile(known, [10, 50, 90]) if len(known) else (0, 0, 0)
    # As wide as a standard deviation for normal values, and not widened by a few wild ones.
    scale = (high - low) / 2.56 or (known.std() if len(known) else 0) or 1
    return column | {
        "centre": float(centre),
        "scale": float(scale),
        "has_gaps": len(known) < len(values),
    }


def raw_numbers(column: Column, values: np.ndarray) -> np.ndarray:
    """A category as its place among the levels, or -1 if it is unseen."""
    return pd.Index(column["levels"]).get_indexer(values) if "levels" in column else values
