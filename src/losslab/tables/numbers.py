"""Parses numbers as spreadsheets and people write them, such as 1.234,5 or $12 or 5%."""

import re
from collections.abc import Iterable

EMPTY = {"", "na", "n/a", "#n/a", "#na#", "null", "none", "-", "?", "unknown", "missing"}

AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234: decimals or thousands?
DECIMAL = re.compile(r"[-+]?(?:\d*|\d{1,3}(?:[.,]\d{3})+)([.,])\d+(e[-+]?\d+)?%?", re.IGNORECASE)
# Spaces or apostrophes between thousands, a leading apostrophe, a currency, a space before %
DECORATION = re.compile(r"[\s'](?=\d{3})|^'|\s*[$€£¥₹₩₽]\s*|\s(?=%)")


class Ambiguous(ValueError):
    pass


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks (point or comma) that the cells use unambiguously."""
    bare = (DECORATION.sub("", cell) for cell in cells if "," in cell or "." in cell)
    clear = (DECIMAL.fullmatch(cell) for cell in bare if not AMBIGUOUS.fullmatch(cell))
    return {match[1] for match in clear if match}


def parse_number(cell: str, marks: set[str]) -> float:
    """Parses a cell, given the file's decimal `marks`. Raises ValueError if it is not a number."""
    cell = re.sub(r"^tensor\(([^,)]+).*\)$", r"\1", cell)  # a loss that was logged without item()
    text = DECORATION.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if text.startswith("(") and text.endswith(")"):  # as accountants write it
        text = f"-{text[1:-1]}"
    mark = "," if text.rfind(",") > text.rfind(".") else "."
    if AMBIGUOUS.fullmatch(text) and not ("," in text and "." in text):
        if text.count(mark) > 1:
            return float(text.replace(mark, ""))
        if mark == "," and len(marks) != 1:
            raise Ambiguous
        mark = "," if marks == {","} else "."
    if "," in text or mark == ",":
        whole, _, decimals = text.partition(mark)
        if re.search("[.,]", whole) and not AMBIGUOUS.fullmatch(whole):
            raise ValueError
        text = re.sub("[.,]", "", whole) + "." + decimals
    if "_" in text:  # Python would read 1_0 as 10.
        raise ValueError
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)
