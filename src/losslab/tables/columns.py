"""Infers the kind of each column in a table, and converts its cells to numbers."""

import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.errors import Failure
from losslab.tables.csv_input import CsvFile, is_empty
from losslab.tables.numbers import Ambiguous, parse_number

# Plain data: "name", "kind" (number, date or category), and what `fit_column` adds
Column = dict[str, Any]

MOSTLY = 0.9  # A column with this fraction of numbers is numeric, and its other cells are errors.
DISTINCT_TEXT = 0.5  # Text with more distinct values than this fraction of rows is an identifier.
DISTINCT_IDS = 0.25  # This lower limit applies if the column is named like an ID.
ROW_COUNT_SPREAD = 2  # Integers are row numbers if their range is under this times their count.
FEW = 10  # A column with up to this many distinct values may well be categorical.
JUDGED_CELLS = 1000  # This many cells are enough to infer a column's kind.
JUDGED_DATES = 20  # Fewer dates are checked, because pandas parses them slowly.
MAX_LEVELS = 250  # Only this many of a category's most common values are kept; others are unseen.
NORMAL_10_TO_90 = 2.56  # standard deviations between these percentiles of a normal distribution
QUANTITY = r"\W?-?\d[\d.,]*(\s*[^\d\s]{1,6}|:\d\d(:\d\d)?)"  # such as 70 kg or 12:30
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
    # Each distinct value counts once, so that a frequent word for "missing" does not dominate.
    some = filled.drop_duplicates() if filled.nunique() > FEW else filled
    some = some.iloc[:: max(1, len(some) // JUDGED_CELLS)]
    if len(some) and np.mean([is_number(file, cell) for cell in some]) >= MOSTLY:
        # A few words among few numbers, as in 1, 2, 3 and "more", are levels.
        few = filled.nunique() <= FEW and not all(is_number(file, cell) for cell in filled.unique())
        return "category" if few else "number"
    if len(some) and np.mean([bool(DATE.match(cell)) for cell in some]) >= MOSTLY:
        with suppress(ValueError):
            pd.to_datetime(some.iloc[:JUDGED_DATES], format="mixed", utc=True)
            return "date"
    return "category"


def kind_of(file: CsvFile, cells: pd.Series) -> str:
    """The column's kind: number, date, category, or the unused kinds constant and identifier."""
    empty, name = is_empty(cells), file.header[cells.name]
    distinct = cells[~empty].nunique()
    if distinct + empty.any() <= 1:
        return "constant"
    kind, distinct_fraction = kind_of_values(file, cells), distinct / len(cells)
    named_as_id = ID_NAME.search(normalize_name(name)) or CAMEL_ID.search(name)
    if kind == "category" and distinct > FEW:
        if named_as_id and distinct_fraction > DISTINCT_IDS:
            return "identifier"
        if distinct_fraction > DISTINCT_TEXT:
            # Values such as "70 kg" count as numbers, so that parsing them gives a useful error.
            quantities = cells[~empty].iloc[:JUDGED_CELLS].str.fullmatch(QUANTITY)
            return "number" if quantities.mean() >= MOSTLY else "identifier"
    if kind == "number" and (np.nan_to_num(values := file.numbers(cells)) % 1 == 0).all():
        spread = np.nanmax(values) - np.nanmin(values)
        dense = distinct_fraction > MOSTLY and spread < ROW_COUNT_SPREAD * distinct
        has_other_inputs = len(file.header) > 2
        counts_rows = dense and distinct > FEW and has_other_inputs
        # An index may be a measure, as of air quality, so more of its values must differ.
        id_fraction = MOSTLY if "index" in name.lower() else DISTINCT_IDS
        if counts_rows or (named_as_id and distinct_fraction > id_fraction):
            return "identifier"
        if named_as_id and name.lower().endswith("id"):  # a shop's number, say, has no order
            return "category"
    return kind


def plain_text(cell: str) -> str:
    """The cell in a canonical form: lower case, with normalised accents, and 3.0 written as 3."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", cell).casefold())


def days(file: CsvFile, cells: pd.Series, column: Column) -> np.ndarray:
    """The dates as days since 1970. Stores the day/month order in `column` for later files."""
    codes, values = pd.factorize(cells.mask(is_empty(cells)))
    unclear = [match for value in values if (match := DAY_AND_MONTH.match(value))]
    day_first = column.get("day_first")
    # A number above 12 is no month, so its date shows which comes first.
    pairs = ((int(match[1]), int(match[2])) for match in unclear)
    if shown := {first > 12 for first, second in pairs if max(first, second) > 12}:
        day_first = any(shown)
        column.setdefault("day_first", day_first)
    if len(shown) > 1 or (unclear and day_first is None):
        problem = "could have the day or the month first; write dates as YYYY-MM-DD"
        raise Failure(f"{file.where(cells, unclear[0].string)} {problem}")
    if day_first:  # swapped here, as pandas's `dayfirst` would turn a YYYY-MM-DD round too
        texts = [re.sub(f"^{DAY_AND_MONTH.pattern}", r"\2/\1/\3", value) for value in values]
    else:
        texts = [re.sub(r"^([a-zA-Z]{3})-(\d\d)$", r"1-\1-\2", value) for value in values]  # Jan-21
    series = pd.Series(texts, dtype=object)
    dates = pd.to_datetime(series, format="mixed", errors="coerce", utc=True)
    if len(unread := values[dates.isna().to_numpy()]):
        raise Failure(f"{file.where(cells, unread[0])} is not a date")
    seconds = dates.dt.tz_localize(None).to_numpy().astype("datetime64[s]").astype(float)
    return np.append(seconds / (24 * 3600), np.nan)[codes]  # an empty cell's code is -1


def values_of(file: CsvFile, cells: pd.Series, column: Column) -> np.ndarray:
    """The cells as numbers (NaN if empty), or as text ("" if empty) for a category."""
    if column["kind"] == "category":
        codes, values = pd.factorize(cells.mask(is_empty(cells), ""))
        return np.array([*map(plain_text, values)], object)[codes]
    numbers = days(file, cells, column) if column["kind"] == "date" else file.numbers(cells)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def fit_column(column: Column, values: np.ndarray) -> Column:
    """The column with its levels, or its centre and scale, fitted to the training rows."""
    if column["kind"] == "category":
        counts = pd.Series(values).value_counts().sort_index()  # so that ties go by name
        commonest = counts.sort_values(ascending=False, kind="stable").index[:MAX_LEVELS]
        return column | {"levels": commonest.tolist()}
    known = values[~np.isnan(values)]
    low, centre, high = np.percentile(known, [10, 50, 90]) if len(known) else (0, 0, 0)
    # This equals the standard deviation for normal data, but is robust to outliers.
    scale = (high - low) / NORMAL_10_TO_90
    if not scale and len(known):  # most values are the same
        scale = known.std()
    has_gaps = len(known) < len(values)
    return column | {"centre": float(centre), "scale": float(scale or 1), "has_gaps": has_gaps}


def raw_numbers(column: Column, values: np.ndarray) -> np.ndarray:
    """The values as numbers. A category becomes its index among the levels, or -1 if unseen."""
    return pd.Index(column["levels"]).get_indexer(values) if "levels" in column else values
