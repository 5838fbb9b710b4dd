"""CSV in which text stays text."""

import csv
import io
from collections.abc import Iterable

from losslab.files.numbers import NUMERIC

FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [
            f"'{cell}"
            if isinstance(cell, str) and cell.startswith(FORMULA) and not NUMERIC.fullmatch(cell)
            else cell
            for cell in row
        ]
        for row in rows
    )
    return text.getvalue()
