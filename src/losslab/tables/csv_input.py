"""Reads users' CSV files, detecting the separator, the encoding and any title above the header."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd

from losslab.curves.names import normalize_name
from losslab.errors import Failure
from losslab.files.csv_output import NUMERIC
from losslab.tables.numbers import EMPTY, Ambiguous, decimal_marks, parse_number

MAX_BYTES = 10**9
MAX_TITLE_ROWS = 50
CELLS_PER_CHUNK = 500_000
CELLS_FOR_MARKS = 50_000  # of each chunk, searched for the file's decimal mark
SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save


class NoHeader(Failure):
    pass


class Layout(NamedTuple):
    """How a file's top rows read under one separator."""

    header: list[str]
    header_line: int  # 0 if the file has none of its own
    separator: str
    widest: int  # the most cells in a row


class CsvFile:
    """A CSV file, read as DataFrames of strings. Rows are labelled by line, columns by index."""

    def __init__(
        self,
        path: Path,
        is_header: Callable[[set[str]], bool],
        wanted: str,
        bare: Sequence[str] = (),
    ) -> None:
        """Finds the header: a row whose normalised cells pass `is_header`.

        `wanted` describes that row in the error message. A file with only numbers gets `bare` as
        its header, if the number of columns matches.
        """
        self.path = path
        try:
            check_size(path)
            self.encoding = encoding_of(path)
            layouts = [each for sep in SEPARATORS if (each := self.layout(sep, is_header, bare))]
        except (OSError, csv.Error) as error:
            raise Failure(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        if not layouts:
            raise NoHeader(f"{path}: found no header row with {wanted}")
        best = max(layouts, key=lambda layout: len(layout.header))
        self.header, self.header_line, self.separator, self.widest = best
        self.repeated_headers: list[int] = []  # the lines at which the header came again
        self.shown_marks: set[str] = set()
        self.usual_marks: set[str] = set()  # the fallback if no cell shows the decimal mark

    @property
    def marks(self) -> set[str]:
        return self.shown_marks or self.usual_marks

    def layout(
        self, separator: str, is_header: Callable[[set[str]], bool], bare: Sequence[str]
    ) -> Layout | None:
        top = self.top_rows(separator)
        if not top:
            return None
        headers = [
            (line, cells) for line, cells in top if is_header(set(map(normalize_name, cells)))
        ]
        _, first = top[0]
        if len(first) == len(bare) and all(map(NUMERIC.fullmatch, first)):
            headers.append((0, list(bare)))
        if not headers:
            return None
        # A title can also pass `is_header`, so take the first row with the most filled cells.
        line, header = max(headers, key=lambda row: sum(map(bool, row[1])))
        return Layout(header, line, separator, widest=max(len(cells) for _, cells in top))

    def top_rows(self, separator: str) -> list[tuple[int, list[str]]]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            rows = enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), start=1)
            stripped = ((number, [cell.strip() for cell in row]) for number, row in rows)
            return list(islice((row for row in stripped if any(row[1])), MAX_TITLE_ROWS))

    def chunks(self) -> Iterator[pd.DataFrame]:
        try:
            with pd.read_csv(
                self.path,
                sep=self.separator,
                encoding=self.encoding,
                names=range(self.widest + 1),  # one more, to notice a row that is too long
                skiprows=self.header_line,
                index_col=False,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                compression=None,
                chunksize=max(1, CELLS_PER_CHUNK // len(self.header)),
            ) as reader:
                for frame in reader:
                    if len(rows := self.data_rows(frame)):
                        yield rows
        except pd.errors.ParserError as error:
            reason = str(error).rpartition(": ")[2].strip()
            raise Failure(f"cannot read {self.path}: {reason}") from None

    def data_rows(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The stripped cells, without blank lines or repeated headers. Sets `shown_marks`."""
        width = len(self.header)
        cells = np.frompyfunc(str.strip, 1, 1)(chunk.to_numpy())
        lines = chunk.index.to_numpy() + self.header_line + 1
        too_long = lines[(cells[:, width:] != "").any(axis=1)]
        if len(too_long):
            raise Failure(f"{self.path}, line {too_long[0]}: more cells than the header has")
        cells = cells[:, :width]
        repeats = (cells == np.array(self.header, object)).all(axis=1)
        self.repeated_headers += lines[repeats].tolist()
        kept = (cells != "").any(axis=1) & ~repeats
        if not self.shown_marks:
            self.shown_marks = decimal_marks(cells[kept].flat[:CELLS_FOR_MARKS])
        return pd.DataFrame(cells[kept], lines[kept], dtype=object)

    def read(self) -> pd.DataFrame:
        no_rows = pd.DataFrame(columns=range(len(self.header)), dtype=object)
        return pd.concat([no_rows, *self.chunks()])

    def column(self, *names: str) -> int | None:
        """The index of the first of these names that the header has."""
        normalized = [normalize_name(cell) for cell in self.header]
        for name in names:
            if normalized.count(normalize_name(name)) == 1:
                return normalized.index(normalize_name(name))
            if self.header.count(name) == 1:
                return self.header.index(name)
            if normalize_name(name) in normalized:
                raise Failure(f"{self.path}: more than one column is called {name!r}")
        return None

    def where(self, cells: pd.Series, value: str) -> str:
        line, name = cells.index[cells == value][0], self.header[cells.name]
        return f"{self.path}, line {line}, column {name!r}: {value[:60]!r}"

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """The cells as floats, with NaN for an empty cell."""
        if "," not in self.marks:
            with suppress(ValueError):  # NumPy converts plain numbers much faster.
                if "_" not in "".join(cells):  # Python would read 1_0 as 10
                    return cells.to_numpy().astype(float)
        codes, values = pd.factorize(cells)
        numbers = np.full(len(values), np.nan)
        for index, value in enumerate(values):
            try:
                if value.casefold() not in EMPTY:
                    numbers[index] = parse_number(value, self.marks)
            except Ambiguous:
                problem = "could be decimals or thousands; use a decimal point"
                raise Failure(f"{self.where(cells, value)} {problem}") from None
            except ValueError:
                raise Failure(f"{self.where(cells, value)} is not a number") from None
        return numbers[codes]


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise Failure(f"{path} is over the limit of {MAX_BYTES // 10**6:,} MB")


def encoding_of(path: Path) -> str:
    found = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
    if found is None:
        raise Failure(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return "utf-8-sig" if found.encoding == "utf_8" else found.encoding  # drops a byte-order mark


def is_empty(cells: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(cells)
    return np.array([value.casefold() in EMPTY for value in values], dtype=bool)[codes]


def open_with_columns(path: Path, columns: list[str]) -> CsvFile:
    names = {normalize_name(name) for name in columns}
    try:
        return CsvFile(path, names.issubset, f"the columns {', '.join(columns)}"[:400], columns)
    except NoHeader as error:
        with suppress(NoHeader):
            nearest = CsvFile(path, lambda cells: bool(cells & names), "")
            lacking = [name for name in columns if nearest.column(name) is None]
            raise Failure(f"{error}: it lacks {', '.join(lacking)[:400]}") from None
        raise
