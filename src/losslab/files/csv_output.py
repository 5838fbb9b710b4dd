"""Formats rows as CSV, escaping text that a spreadsheet would run as a formula."""

import csv
import io
import re
from collections.abc import Iterable

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
NUMERIC = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(escaped, row) for row in rows)
    return text.getvalue()


def escaped(cell: object) -> object:
    """The cell, with an apostrophe in front if a spreadsheet would run it as a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not NUMERIC.fullmatch(cell):
        return f"'{cell}"
    return cell
