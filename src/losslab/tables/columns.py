"""Decides how a column is read, from all of its cells and from no other column.

If exactly one reading fits every cell, it is taken. If two do, `TwoReadings` is raised, and the
user chooses with `data.types`.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from losslab.errors import Failure, UsageError
from losslab.tables.cells import (
    CURRENCIES,
    MISSING,
    parse_date,
    parse_number,
    parse_time,
    split_amount,
)
from losslab.tables.file import END, Cells

# How a column is read, as plain data for data.json. "kind" is number, date, time or category. A
# number may have "decimal" and "unit", a date "order" and "first_year", and a category "anycase"
# and "skipna". Once it is fitted, encoding.py adds its scale or its levels.
Column = dict[str, Any]
Values = Any  # A float64 array with NaN for a missing cell, or a pandas Categorical.

FEW = 10  # A column with up to this many different values may well be a category.
MOSTLY = 0.9  # If this fraction of the different values are numbers, the others are mistakes.
SAMPLE = 500
NUMBER_FORMATS = {"1,234.5": ".", "1.234,5": ","}
BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
TYPES_HELP = (
    "number, number 1,234.5, number 1.234,5, date, date DMY (or MDY or YMD), date DMY 1930 (the "
    "first year of the century), time, category, category anycase or category skipna"
)


class Reading(NamedTuple):
    column: Column
    values: Values


class TwoReadings(Failure):
    """`options` has the entry of `data.types` for each reading, and what that makes of `cell`."""

    def __init__(self, cells: Cells, cell: str, options: dict[str, str]) -> None:
        super().__init__(f"{cells.where(cell)} could be {' or '.join(options.values())}")
        self.options = options


class BadCell(Failure):
    """A cell does not fit its column's kind."""


def parse_type(text: object) -> Column:
    """An entry of `data.types`, such as "date DMY"."""
    kind, *words = str(text).split() or [""]
    column: Column = {"kind": kind}
    for word in words:
        if kind == "number" and word in NUMBER_FORMATS:
            column["decimal"] = NUMBER_FORMATS[word]
        elif kind == "date" and word.upper() in ("DMY", "MDY", "YMD"):
            column["order"] = word.upper()
        elif kind == "date" and re.fullmatch(r"[12]\d{3}", word):
            column["first_year"] = int(word)
        elif kind == "category" and word in ("anycase", "skipna"):
            column[word] = True
        else:
            kind = ""
    if kind not in ("number", "date", "time", "category"):
        raise UsageError(f"data.types: {text!r} is none of: {TYPES_HELP}")
    return column


def type_text(column: Column) -> str:
    """The entry of `data.types` that gives this reading."""
    words = [text for text, mark in NUMBER_FORMATS.items() if mark == column.get("decimal")]
    words += [str(column[key]) for key in ("order", "first_year") if key in column]
    return " ".join([column["kind"], *words, *filter(column.get, ("anycase", "skipna"))])


def value_text(column: Column, value: float) -> str:
    if math.isnan(value):
        return "missing"
    if column["kind"] == "number":
        return f"{value:.12g}"
    if column["kind"] == "time" and value >= 1:  # A duration.
        return "{}:{:02}".format(*divmod(round(value * 1440), 60))
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(value * 86400))
    text = str(moment.time() if column["kind"] == "time" else moment)
    return text.removesuffix(" 00:00:00").removesuffix(":00")


def read_column(
    cells: Cells, declared: Column | None = None, usual: Column | None = None
) -> Reading:
    """`declared` fixes the kind, and maybe the format. `usual` decides between two that fit."""
    declared, usual = dict(declared or {}), ({"decimal": "."} if cells.has_floats else usual or {})
    if declared.get("kind", "number") == "number" and declared.get("decimal") != ",":
        if declared.get("unit") != "%" and (reading := plain_numbers(cells)):
            return reading
    codes, texts = cells.factorized()
    known = [text for text in texts if text.casefold() not in MISSING]
    kind = declared.get("kind") or kind_of(known)
    if kind == "category":
        if not declared and len(known) > max(FEW, len(codes) / 2) and all(map(split_amount, known)):
            units = [(split_amount(text) or ("", ""))[1] for text in known]
            if other := next((t for t, u in zip(known, units, strict=True) if u != units[0]), None):
                raise BadCell(f"{cells.where(other)} has another unit than {known[0]!r}")
        return read_category(codes, texts, declared | {"kind": kind})
    if kind == "number" and known and all(text.casefold() in BOOLEANS for text in known):
        column, values = {"kind": kind}, [BOOLEANS[text.casefold()] for text in known]
    else:
        column, values = choose_format(cells, known, declared | {"kind": kind}, usual)
    if kind == "number" and not declared and all(map(str.isdecimal, known)):
        if max(map(len, known)) > 15:  # A float would lose the last digits of such a code.
            return read_category(codes, texts, {"kind": "category"})
        for code in (text for text in known if re.match(r"0\d", text)):
            options = {"category": f"the code {code}", "number": f"the number {int(code)}"}
            raise TwoReadings(cells, code, options)
    by_text = dict(zip(known, values, strict=True))
    numbers = np.array([by_text.get(text, np.nan) for text in texts], dtype=float)
    return Reading(column, np.where(np.isfinite(numbers), numbers, np.nan)[codes])


def plain_numbers(cells: Cells) -> Reading | None:
    """A fast path for numbers as a program writes them. It returns None if there is any doubt."""
    text = END + END.join(cells.chunks) + END
    if text.encode(errors="replace").translate(None, b"0123456789.eE+-\0") or not re.search(
        r"\d", text
    ):
        return None
    if "." in text:  # One cell must show that the point does not separate thousands.
        is_clear = cells.has_floats or bool(re.search(r"\.(?!\d{3}[\0.])|[\0-]0\.|\d{4}\.", text))
    else:
        is_clear = not re.search(r"\x000\d|\x00\d{16}", text)
    if not is_clear:
        return None
    try:
        values = np.fromiter((float(each or "nan") for each in cells.texts()), float)
    except ValueError:
        return None
    values[~np.isfinite(values)] = np.nan
    return Reading({"kind": "number"} | ({"decimal": "."} if "." in text else {}), values)


def kind_of(texts: list[str]) -> str:
    """The kind of a column that has these different values, none of which means "missing"."""
    sample = texts[:: max(1, len(texts) // SAMPLE)]
    if texts and all(text.casefold() in BOOLEANS for text in texts):
        return "number"
    if len(texts) <= FEW and any(re.fullmatch(r"\d+[A-Z]", text) for text in texts):
        return "category"  # In 1A, 2A and 3A, the letter is hardly a unit.
    for kind in ("number", "date", "time"):
        parsers = [parser(each) for each in formats({"kind": kind}, sample)]
        fitting = sum(any(parse(text) is not None for parse in parsers) for text in sample)
        # A word among a few numbers, as in 1, 2, 3 and "more", makes them all levels.
        if fitting and fitting >= len(sample) * (MOSTLY if len(texts) > FEW else 1):
            return kind
    return "category"


def formats(declared: Column, texts: list[str]) -> list[Column]:
    """Every format of the declared kind that agrees with what else is declared."""
    options: list[Column] = [{}]
    if declared["kind"] == "number":
        amounts = filter(None, map(split_amount, texts[:: max(1, len(texts) // SAMPLE)]))
        units = Counter(unit for _, unit in amounts)
        usual = (
            each
            for each, n in units.most_common()
            if each and (each in CURRENCIES or 2 * n >= units.total())
        )
        options = [{"decimal": mark, "unit": unit} for unit in [next(usual, "")] for mark in ".,"]
    elif declared["kind"] == "date":
        centuries = (date.today().year - 99, 2000)
        options = [{"order": o, "first_year": y} for o in ("DMY", "MDY", "YMD") for y in centuries]
    merged = [option | declared for option in options]
    return [each for index, each in enumerate(merged) if each not in merged[:index]]


def parser(column: Column) -> Callable[[str], float | None]:
    if column["kind"] == "number":
        return partial(parse_number, decimal=column["decimal"], unit=column["unit"])
    if column["kind"] == "date":
        return partial(parse_date, order=column["order"], first_year=column["first_year"])
    return parse_time


def choose_format(cells: Cells, texts: list[str], declared: Column, usual: Column) -> Reading:
    """The one format that fits all `texts`, and their values under it."""
    fitting, longest = [], 0
    for column in formats(declared, texts):
        values = []
        for value in map(parser(column), texts):
            if value is None:
                break
            values.append(value)
        longest = max(longest, len(values))
        if len(values) == len(texts):
            fitting.append(Reading(column, values))
    if not fitting:
        like = " like the cells above it" if longest else ""
        raise BadCell(f"{cells.where(texts[longest])} is not a {declared['kind']}{like}")

    for key in ("decimal", "order", "first_year"):
        fitting = [each for each in fitting if each.column.get(key) == usual.get(key)] or fitting
    first = fitting[0]
    for other in (each for each in fitting if each.values != first.values):
        index = next(i for i, value in enumerate(other.values) if value != first.values[i])
        options = {}
        for position, each in enumerate(fitting):
            if all(each.values != earlier.values for earlier in fitting[:position]):
                options[type_text(each.column)] = value_text(each.column, each.values[index])
        raise TwoReadings(cells, texts[index], options)
    # Where several formats give the same values, the cells have not shown which is the file's own.
    shown = {k: v for k, v in first.column.items() if v and all(r.column[k] == v for r in fitting)}
    return Reading(shown, first.values)


def read_category(codes: np.ndarray, texts: list[str], column: Column) -> Reading:
    """The cells as they are typed, unless the column says `anycase` or `skipna`."""
    levels = [unicodedata.normalize("NFC", text) for text in texts]
    if column.get("skipna"):
        levels = ["" if text.casefold() in MISSING else text for text in levels]
    if column.get("anycase"):  # Each level takes its commonest spelling, or that of the run.
        order = np.argsort(-np.bincount(codes), kind="stable")
        spellings = [*column.get("levels", ()), *(levels[index] for index in order)]
        first = {text.casefold(): text for text in reversed(spellings)}
        levels = [first[text.casefold()] for text in levels]
    new_codes, distinct = pd.factorize(np.array(levels, dtype=object))
    format_keys: Column = {
        key: column[key] for key in ("kind", "anycase", "skipna") if key in column
    }
    return Reading(format_keys, pd.Categorical.from_codes(new_codes[codes], distinct))


def read_as_trained(cells: Cells, column: Column, declared: Column, trust_mark: bool) -> Values:
    """A column that a run was trained on, from any file.

    What these cells show of their format comes first. Where they show nothing, training's format
    applies, but its decimal mark only if `trust_mark`: a file in another style may have another.
    """
    fixed: Column = {
        key: column[key] for key in ("kind", "anycase", "skipna", "levels") if key in column
    }
    if column["kind"] == "number":
        fixed["unit"] = column.get("unit", "")
    usual = {key: value for key, value in column.items() if trust_mark or key != "decimal"}
    own_format = declared if declared.get("kind") == column["kind"] else {}
    return read_column(cells, own_format | fixed, usual).values
