"""Opens a table as people save it, and gives its header and each column's cells as text.

A CSV file may have any usual separator and encoding, and title rows above its header. Parquet and
Excel files are read by pandas. What the cells mean is decided later, in cells.py and columns.py.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.errors import Failure, UsageError, missing_extra
from losslab.files.csv_output import NUMERIC

MAX_BYTES = 10**9
TOP_ROWS = 50  # The header is looked for among this many rows.
CELLS_PER_CHUNK = 200_000
SEPARATORS = "\t;|,"  # The comma comes last, as it may be a decimal mark.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
END = "\0"  # Ends a cell in `Cells.chunks`.
Row = tuple[int, list[str]]  # A line number and its cells.


class NoHeader(Failure):
    """No row has the names that were asked for."""


class StrayQuote(Failure):
    """A quoted cell spans lines that could as well be rows of their own."""


@dataclass
class Cells:
    """One column. A Python string for each cell would take ten times the memory of the file."""

    path: Path
    name: str
    lines: np.ndarray
    chunks: list[str]  # Each is many cells, joined by END.
    has_floats: bool = False  # Whether the file stores them as numbers, whose mark is a point.

    def texts(self) -> list[str]:
        return END.join(self.chunks).split(END) if self.chunks else []

    def factorized(self) -> tuple[np.ndarray, list[str]]:
        """Each cell's index among the distinct texts, and those in order of appearance."""
        codes, distinct = pd.factorize(np.array(self.texts(), dtype=object))
        return codes, distinct.tolist()

    def select(self, keep: np.ndarray) -> "Cells":
        if keep.all():
            return self
        chunks = [END.join(compress(self.texts(), keep))] if keep.any() else []
        return replace(self, lines=self.lines[keep], chunks=chunks)

    def where(self, text: str) -> str:
        """The first cell that has this text, described for an error message."""
        line = self.lines[self.texts().index(text)]
        return f"{self.path}, line {line}, column {self.name!r}: {text[:60]!r}"


class TableFile:
    """`find_header` or `number_columns` must be called before `read`."""

    def __init__(self, path: Path, quotes: bool | None = None) -> None:
        """`quotes` says whether quotation marks enclose cells. None checks that they seem to."""
        self.path, self.quotes = path, quotes
        self.is_csv = path.suffix.lower() not in (".parquet", ".pq", ".xlsx", ".xlsm", ".xls")
        self.separator, self.header, self.header_line = ",", [""], 0
        self.repeated_headers: list[int] = []  # The lines on which `read` met the header again.
        self.float_columns: set[int] = set()
        try:
            check_size(path)
            separators = SEPARATORS if self.is_csv else ","
            self.tops = {each: list(islice(self.rows(each), TOP_ROWS)) for each in separators}
        except OSError as error:
            raise Failure(f"cannot read {path}: {error.strerror}") from None
        if not self.tops[","]:
            raise NoHeader(f"{path} is empty")

    @cached_property
    def encoding(self) -> str | None:
        content = self.path.read_bytes()
        found = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)
        return found["encoding"]

    @cached_property
    def sheet(self) -> pd.DataFrame:
        """A Parquet file, or the first sheet of a workbook."""
        try:
            if self.path.suffix.lower().startswith(".xls"):
                return pd.read_excel(self.path, header=None, dtype=object, na_filter=False)
            frame = pd.read_parquet(self.path)
        except ImportError as error:
            raise UsageError(f"{self.path}: {missing_extra(str(error)) or error}") from None
        except Exception as error:  # Each reader has errors of its own for a damaged file.
            raise Failure(f"cannot read {self.path}: {error}") from None
        for name in frame.select_dtypes("timedelta"):
            frame[name] = frame[name].dt.total_seconds()
        return frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)

    def rows(self, separator: str, width: int = 0) -> Iterator[Row]:
        """The rows that are not blank. With `width`, that of the header, stray quotes are refused."""
        rows = self.csv_rows(separator, width) if self.is_csv else self.sheet_rows()
        return (row for row in rows if any(map(str.strip, row[1])))

    def csv_rows(self, separator: str, width: int) -> Iterator[Row]:
        not_text = Failure(f"{self.path} is not text in UTF-8, UTF-16 or Windows-1252")
        if not self.encoding:
            raise not_text
        quoting: Any = csv.QUOTE_NONE if self.quotes is False else csv.QUOTE_MINIMAL
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, quoting=quoting)
            line = 1
            try:
                for cells in reader:
                    if reader.line_num > line and width and self.quotes is None:
                        self.check_long_row(line, separator.join(cells), separator, width)
                    yield line, cells
                    line = reader.line_num + 1
            except UnicodeError:
                raise not_text from None
            except csv.Error as error:
                if width:  # Otherwise we are only trying a separator.
                    raise StrayQuote(
                        f"{self.path}, line {line}: a quote is not closed ({error})"
                    ) from None

    def check_long_row(self, line: int, text: str, separator: str, width: int) -> None:
        lines = text.splitlines()
        if sum(each.count(separator) == width - 1 for each in lines) > len(lines) / 2:
            raise StrayQuote(
                f"{self.path}, line {line}: a quotation mark joins {len(lines)} lines into one row, "
                "but they look like rows of their own"
            )

    def sheet_rows(self) -> Iterator[Row]:
        is_parquet = not self.path.suffix.lower().startswith(".xls")
        if is_parquet:
            yield 1, list(self.sheet.columns)
        for line, values in enumerate(self.sheet.itertuples(False, None), start=1 + is_parquet):
            self.float_columns.update(
                at for at, each in enumerate(values) if isinstance(each, float)
            )
            yield line, ["" if pd.isna(each) is True else str(each) for each in values]

    # The header

    def find_header(self, names: Sequence[str] = (), parts: Sequence[str] = ()) -> None:
        """Takes the first full row that has all of `names`, and a cell with one of `parts` in it."""
        wanted, found = set(map(normalize_name, names)), []
        for separator, top in self.tops.items():
            rows = [(line, [cell.strip() for cell in cells]) for line, cells in top]
            matches = []
            for line, cells in rows:
                known = set(map(normalize_name, cells))
                has_part = not parts or any(part in cell for part in parts for cell in known)
                if wanted <= known and has_part:
                    matches.append((line, cells))
            if matches:
                # A title may have the name too, but it is shorter. A header may leave one name out.
                least = max(2, max(filled(cells) for _, cells in matches) - 1)
                line, cells = next(
                    (each for each in matches if filled(each[1]) >= least), matches[0]
                )
                found.append((separator, line, cells))
        if not found:
            raise NoHeader(
                f"{self.path} has no header row with {', '.join([*names, *parts])[:400]}"
            )
        self.separator, self.header_line, self.header = max(found, key=lambda each: len(each[2]))

    def number_columns(self) -> None:
        """For a file with no header: calls the columns 1, 2 and so on."""
        widths = {each: {len(cells) for _, cells in top} for each, top in self.tops.items()}
        even = (each for each, found in widths.items() if len(found) == 1 and found != {1})
        self.separator, self.header_line = next(even, ","), 0
        self.header = [str(number + 1) for number in range(max(widths[self.separator]))]

    @property
    def titles(self) -> list[Row]:
        """The rows above the header."""
        return [row for row in self.tops[self.separator] if row[0] < self.header_line]

    def header_looks_like_data(self) -> bool:
        """Whether half its names are numbers or are values in their column, or data lies above it."""
        below = [cells for line, cells in self.tops[self.separator] if line > self.header_line]
        rows = [cells for cells in below if cells != self.header]
        names = {index: name for index, name in enumerate(self.header) if name}
        numbers = {index for index, name in names.items() if NUMERIC.fullmatch(name)}
        repeated = {
            at for at, name in names.items() if any(row[at : at + 1] == [name] for row in rows)
        }
        has_data_above = any(
            filled(cells) == len(self.header) > 2 and any(map(NUMERIC.fullmatch, cells))
            for _, cells in self.titles
        )
        return (
            has_data_above
            or 2 * len(numbers) >= len(names)
            or 2 * len(numbers | repeated) > len(names)
        )

    def column(self, *names: str) -> int | None:
        """The index of the first of these names that the header has, in any letter case."""
        for name in names:
            matches = self.indices.get(normalize_name(name), [])
            exact = [index for index in matches if self.header[index] == name]
            if len(matches) == 1 or len(exact) == 1:
                return (exact or matches)[0]
            if matches:
                raise Failure(f"{self.path}: more than one column is called {name!r}")
        return None

    @cached_property
    def indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(normalize_name(name), []).append(index)
        return indices

    # The rows

    def read(self) -> list[Cells]:
        """Every column, without blank rows and repeats of the header."""
        width, self.repeated_headers = len(self.header), []
        lines: list[np.ndarray] = [np.arange(0)]
        chunks: list[list[str]] = [[] for _ in self.header]
        rows = self.data_rows()
        while chunk := list(islice(rows, max(100, CELLS_PER_CHUNK // width))):
            numbers, cells = zip(*chunk, strict=True)
            lines.append(np.array(numbers))
            for column, texts in zip(chunks, zip(*cells, strict=True), strict=True):
                column.append(END.join(map(str.strip, texts)))
                if column[-1].count(END) >= len(chunk):
                    raise Failure(f"{self.path} is not text: it holds zero bytes")
        all_lines = np.concatenate(lines)
        return [
            Cells(self.path, name, all_lines, chunks[index], index in self.float_columns)
            for index, name in enumerate(self.header)
        ]

    def data_rows(self) -> Iterator[Row]:
        width, first_name = len(self.header), self.header[0]
        for line, cells in self.rows(self.separator, width):
            if line <= self.header_line:
                continue
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise Failure(f"{self.path}, line {line}: more cells than the header has")
                cells = (cells + [""] * width)[:width]
            is_header = cells[0].strip() == first_name and [*map(str.strip, cells)] == self.header
            if is_header and self.header_line:
                self.repeated_headers.append(line)
            else:
                yield line, cells


def filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise Failure(f"{path} is over the limit of {MAX_BYTES // 10**6:,} MB")
