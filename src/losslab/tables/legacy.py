"""Reads a table as version 0.3.0 did, for the runs of that version: their weights depend on it."""

import re
import unicodedata
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.tables.cells import MISSING, parse_number
from losslab.tables.columns import BadCell, Column, Values, read_column
from losslab.tables.file import Cells
from losslab.tables.leaks import numbered_copies

EMPTY = {"", "na", "n/a", "#n/a", "#na#", "null", "none", "-", "?", "unknown", "missing"}
NO_CLASS = {"", "na", "n/a", "#n/a", "nan", "null"}
KEPT_BITS = 32
BATCHES = (100, 16)  # The default batch size aimed at 100 steps in an epoch, and was at least 16.


def is_legacy(fitted: dict[str, Any]) -> bool:
    return "decimal_marks" in fitted


def plain_text(cell: str) -> str:
    return re.sub(r"^(\d+)[.,]0$", r"\1", unicodedata.normalize("NFC", cell).casefold())


def read_values(cells: Cells, column: Column, fitted: dict[str, Any], separator: str) -> Values:
    codes, texts = cells.factorized()
    if column["kind"] == "category":
        levels = ["" if text.casefold() in EMPTY else plain_text(text) for text in texts]
        return pd.Categorical(np.array(levels, dtype=object)[codes])
    if column["kind"] == "date":
        order = {"order": "DMY" if column["day_first"] else "MDY"} if "day_first" in column else {}
        return read_column(
            cells, {"kind": "date", "first_year": date.today().year - 50}, order
        ).values
    # Each cell was read by itself, with the file's decimal mark if both marks fitted it.
    has_commas = fitted["decimal_marks"] == [","] and separator == fitted["separator"]
    shows_commas = any(
        parse_number(t, ".", None) is None is not parse_number(t, ",", None) for t in texts
    )
    values = []
    for text in texts:
        found = [
            parse_number(text, mark, None)
            for mark in (",." if has_commas or shows_commas else ".,")
        ]
        if found == [None, None] and text.casefold() not in MISSING:
            raise BadCell(f"{cells.where(text)} is not a number")
        values.append(next((each for each in found if each is not None), np.nan))
    return np.array(values)[codes]


def read_classes(cells: Cells, classes: list[str]) -> Values:
    """Spellings that differ in letter case were one class, and so were 1 and 1.0."""

    def key(text: str) -> str:
        return plain_text(text) if len(text) > 1 else text

    names = {key(name): name for name in classes} | dict.fromkeys(NO_CLASS, "")
    return pd.Categorical([names.get(key(text), text) for text in cells.texts()])


def row_ids(columns: list[Column], values: list[Values], fitted: dict[str, Any]) -> np.ndarray:
    content = {}
    for column, each in zip(columns, values, strict=True):
        if column["kind"] == "date":  # They were cut to whole seconds.
            each = np.floor(np.round(each * 86400, 3)) / 86400
        if column["kind"] != "category":
            fraction, exponent = np.frexp(each)
            each = np.ldexp(np.round(fraction * 2**KEPT_BITS), exponent - KEPT_BITS) + 0.0
        content[normalize_name(column["name"])] = each
    ids = pd.util.hash_pandas_object(
        pd.DataFrame(dict(sorted(content.items()))), index=False
    ).to_numpy()
    return numbered_copies(ids, np.full(len(ids), fitted["repeats_by_chance"]))
