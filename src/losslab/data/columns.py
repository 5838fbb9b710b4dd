"""A table's columns: what kind each is, and how its cells become numbers."""

import re
import unicodedata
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
SPREAD_OF_A_COUNT = (
    2  # whole numbers that all differ and lie this close, as a factor, count the rows
)
FEW = 10
QUANTITY = r"\W?-?\d[\d.,]*(\s*[^\d\s]{1,6}|:\d\d(:\d\d)?)"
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
    # Many values are judged once each, so that a common word for "not known" does not outvote them.
    some = filled.drop_duplicates() if filled.nunique() > FEW else filled
    some = some.iloc[:: max(1, len(some) // 1000)]
    if len(some) and np.mean([is_number(file, cell) for cell in some]) >= MOSTLY:
        # A few words among few numbers, as in 1, 2, 3 and "more", are levels.
        few = filled.nunique() <= FEW and not all(is_number(file, cell) for cell in filled.unique())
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
    if kind == "category" and share > (DISTINCT_IDS if named else DISTINCT_TEXT) and distinct > FEW:
        # Such as "70 kg": no identifier, and reading it as a number will say what is wrong.
        quantities = cells[~empty].iloc[:1000].str.fullmatch(QUANTITY).mean() >= MOSTLY
        return "number" if quantities and not named else "identifier"
    if kind == "number" and (np.nan_to_num(values := file.numbers(cells)) % 1 == 0).all():
        spread = np.nanmax(values) - np.nanmin(values)
        dense = share > MOSTLY and spread < SPREAD_OF_A_COUNT * distinct
        counts_rows = dense and distinct > FEW and len(file.header) > 2
        # An index may be a measure, as of air quality.
        if counts_rows or (named and share > (MOSTLY if "index" in name.lower() else DISTINCT_IDS)):
            return "identifier"
        if named and name.lower().endswith("id"):  # a shop's number, say, has no order
            return "category"
    return kind


def plain_text(cell: str) -> str:
    """Whatever its letter case, however its accents are stored, and with 3.0 as 3."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", cell).casefold())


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
        texts = [re.sub(r"^([a-zA-Z]{3})-(\d\d)$", r"1-\1-\2", value) for value in values]  # Jan-21
    dates = pd.to_datetime(
        pd.Series(texts, dtype=object), format="mixed", errors="coerce", utc=True
    )
    for value in values[dates.isna().to_numpy()]:
        raise Failure(f"{file.where(cells, value)} is not a date")
    seconds = dates.dt.tz_localize(None).to_numpy().astype("datetime64[s]").astype(float)
    return np.append(seconds / (24 * 3600), np.nan)[codes]


def values_of(file: CsvFile, cells: pd.Series, column: Column) -> np.ndarray:
    """Numbers with NaN for an empty cell, or for a category its text with "" for one."""
    if column["kind"] == "category":
        codes, values = pd.factorize(cells.mask(is_empty(cells), ""))
        return np.array([*map(plain_text, values)], object)[codes]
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
