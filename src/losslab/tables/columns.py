"""A table's columns: what kind each is, and how its cells become numbers."""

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

MOSTLY = 0.9  # a column with this share of numbers is numeric, and its other cells are errors
DISTINCT_TEXT = 0.5  # text with more different values than this share of the rows is no category
DISTINCT_IDS = 0.25  # nor is a column with this share, if its name says that it numbers the rows
ROW_COUNT_SPREAD = 2  # whole numbers count the rows if their range is under this times their number
FEW = 10  # different values: up to this many may well be levels
JUDGED_CELLS = 1000  # enough to tell a column's kind
JUDGED_DATES = 20  # fewer, as pandas parses them slowly
MAX_LEVELS = 250  # the commonest of a category; rarer ones count as unseen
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
    # Many values are judged once each, so that a common word for "not known" does not outvote them.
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
    """Also "constant" or "identifier", which are left out."""
    empty, name = is_empty(cells), file.header[cells.name]
    distinct = cells[~empty].nunique()
    if distinct + empty.any() <= 1:
        return "constant"
    kind, share = kind_of_values(file, cells), distinct / len(cells)
    named_as_id = ID_NAME.search(normalize_name(name)) or CAMEL_ID.search(name)
    if kind == "category" and distinct > FEW:
        if named_as_id and share > DISTINCT_IDS:
            return "identifier"
        if share > DISTINCT_TEXT:
            # Such as "70 kg": no identifier, and reading it as a number will say what is wrong.
            quantities = cells[~empty].iloc[:JUDGED_CELLS].str.fullmatch(QUANTITY)
            return "number" if quantities.mean() >= MOSTLY else "identifier"
    if kind == "number" and (np.nan_to_num(values := file.numbers(cells)) % 1 == 0).all():
        spread = np.nanmax(values) - np.nanmin(values)
        dense = share > MOSTLY and spread < ROW_COUNT_SPREAD * distinct
        has_other_inputs = len(file.header) > 2
        counts_rows = dense and distinct > FEW and has_other_inputs
        # An index may be a measure, as of air quality, so more of its values must differ.
        id_share = MOSTLY if "index" in name.lower() else DISTINCT_IDS
        if counts_rows or (named_as_id and share > id_share):
            return "identifier"
        if named_as_id and name.lower().endswith("id"):  # a shop's number, say, has no order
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
    """Numbers with NaN for an empty cell, or for a category its text with "" for one."""
    if column["kind"] == "category":
        codes, values = pd.factorize(cells.mask(is_empty(cells), ""))
        return np.array([*map(plain_text, values)], object)[codes]
    numbers = days(file, cells, column) if column["kind"] == "date" else file.numbers(cells)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def fit_column(column: Column, values: np.ndarray) -> Column:
    """From the training rows' values."""
    if column["kind"] == "category":
        counts = pd.Series(values).value_counts().sort_index()  # so that ties go by name
        commonest = counts.sort_values(ascending=False, kind="stable").index[:MAX_LEVELS]
        return column | {"levels": commonest.tolist()}
    known = values[~np.isnan(values)]
    low, centre, high = np.percentile(known, [10, 50, 90]) if len(known) else (0, 0, 0)
    # As wide as a standard deviation for normal values, and not widened by a few wild ones.
    scale = (high - low) / NORMAL_10_TO_90
    if not scale and len(known):  # most values are the same
        scale = known.std()
    has_gaps = len(known) < len(values)
    return column | {"centre": float(centre), "scale": float(scale or 1), "has_gaps": has_gaps}


def raw_numbers(column: Column, values: np.ndarray) -> np.ndarray:
    """A category as its place among the levels, or -1 if it is unseen."""
    return pd.Index(column["levels"]).get_indexer(values) if "levels" in column else values
