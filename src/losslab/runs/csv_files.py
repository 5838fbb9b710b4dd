"""CSV files: reading numbers as spreadsheets save them, and writing text that stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from losslab.analysis.names import fold
from losslab.errors import Failure

MAX_BYTES = 200_000_000
MAX_TITLE_ROWS = 50
EMPTY = {"", "na", "n/a", "#n/a", "null", "none", "-"}
NUMERIC = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")  # 1,234: decimals or thousands?
DECIMAL = re.compile(r"[-+]?[\d.,]*([.,])\d+(e[-+]?\d+)?%?", re.IGNORECASE)


@dataclass
class Table:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]  # by line number

    def column(self, *names: str) -> int | None:
        """The position of the first of these names that the header has."""
        folded = [fold(cell) for cell in self.header]
        for name in names:
            if folded.count(fold(name)) == 1:
                return folded.index(fold(name))
            if self.header.count(name) == 1:
                return self.header.index(name)
            if fold(name) in folded:
                raise Failure(f"{self.path}: more than one column is called {name!r}")
        return None

    @cached_property
    def decimal_marks(self) -> set[str]:
        cells = (cell for row in self.rows.values() for cell in row)
        clear = (DECIMAL.fullmatch(cell) for cell in cells if not AMBIGUOUS.fullmatch(cell))
        return {match[1] for match in clear if match}

    def number(self, line: int, column: int) -> float | None:
        cell = self.rows[line][column]
        if cell.casefold() in EMPTY:
            return None
        where = f"{self.path}, line {line}, column {self.header[column]!r}: {cell!r}"
        text = re.sub(r"[\s'](?=\d{3})|^'", "", cell).replace("\N{MINUS SIGN}", "-")
        mark = "," if text.rfind(",") > text.rfind(".") else "."
        if AMBIGUOUS.fullmatch(text) and not ("," in text and "." in text):
            if mark == "," and len(self.decimal_marks) != 1:
                raise Failure(f"{where} could be decimals or thousands; use a decimal point")
            mark = "," if self.decimal_marks == {","} else "."
        if "," in text or mark == ",":
            whole, _, decimals = text.partition(mark)
            if re.search("[.,]", whole) and not AMBIGUOUS.fullmatch(whole):
                raise Failure(f"{where} is not a number")
            text = re.sub("[.,]", "", whole) + "." + decimals
        try:
            return float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            raise Failure(f"{where} is not a number") from None


def read_table(
    path: Path, is_header: Callable[[set[str]], bool], wanted: str, bare: Sequence[str] = ()
) -> Table:
    """Read from the first row whose folded cells pass `is_header`, whatever the separator.

    A file of numbers alone, with as many columns as `bare` has names, gets those for its header.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Failure(f"{path} is over the limit of {MAX_BYTES // 10**6} MB")
        text = path.read_text(encoding="utf-8-sig")
        candidates = []  # the widest header wins
        for separator in ",;\t|":
            top = list(islice(split_rows(text, separator), MAX_TITLE_ROWS))
            headers = [row for row in top if is_header({fold(cell) for cell in row[1]})]
            if top and len(top[0][1]) == len(bare) and all(map(NUMERIC.fullmatch, top[0][1])):
                headers.append((0, list(bare)))
            candidates += [(header, line, separator) for line, header in headers[:1]]
        if not candidates:
            raise Failure(f"{path}: found no header row with {wanted}")
        header, first, separator = max(candidates, key=lambda candidate: len(candidate[0]))
        rows = {line: cells for line, cells in split_rows(text, separator) if line > first}
    except UnicodeDecodeError:
        raise Failure(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, csv.Error) as error:
        raise Failure(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for line, cells in rows.items():
        if any(cells[len(header) :]):
            raise Failure(f"{path}, line {line}: more cells than the header has")
        cells += [""] * (len(header) - len(cells))
    return Table(path, header, {line: cells for line, cells in rows.items() if cells != header})


def split_rows(text: str, separator: str) -> Iterable[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    formula = ("=", "+", "-", "@", "\t", "\r")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        (f"'{cell}" if isinstance(cell, str) and cell.startswith(formula) else cell for cell in row)
        for row in rows
    )
    return text.getvalue()
