"""The one reader of users' CSV files: any separator and encoding, and a title above the header."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from losslab.analysis.names import fold
from losslab.errors import Failure
from losslab.files.numbers import EMPTY, NUMERIC, Ambiguous, decimal_marks, parse_number

MAX_BYTES = 10**9
MAX_TITLE_ROWS = 50
CELLS_PER_CHUNK = 500_000
CELLS_FOR_MARKS = 50_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save


class NoHeader(Failure):
    pass


class CsvFile:
    """Its rows come as frames of text, indexed by line number, with a column for each position."""

    def __init__(
        self,
        path: Path,
        is_header: Callable[[set[str]], bool],
        wanted: str,
        bare: Sequence[str] = (),
    ) -> None:
        """The header is the first row whose folded cells pass `is_header`, which `wanted` describes.

        A file of numbers alone, with as many columns as `bare` has names, gets those for its header.
        """
        self.path = path
        candidates = []
        try:
            check_size(path)
            found = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
            if found is None:
                raise Failure(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
            self.encoding = {"utf_8": "utf-8-sig"}.get(found.encoding, found.encoding)
            for separator in ",;\t|":
                top = self.top_rows(separator)
                headers = [row for row in top if is_header({fold(cell) for cell in row[1]})]
                if top and len(top[0][1]) == len(bare) and all(map(NUMERIC.fullmatch, top[0][1])):
                    headers.append((0, list(bare)))
                widest = max((len(cells) for _, cells in top), default=0)
                # A title may be just the wanted name, so the header is the first of the fullest.
                headers.sort(key=lambda row: -sum(map(bool, row[1])))
                candidates += [(cells, line, separator, widest) for line, cells in headers[:1]]
        except (OSError, csv.Error) as error:
            raise Failure(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        if not candidates:
            raise NoHeader(f"{path}: found no header row with {wanted}")
        self.header, self.skipped, self.separator, self.widest = max(
            candidates, key=lambda c: len(c[0])
        )
        self.header_lines: list[int] = []  # where the header came again
        self.shown_marks: set[str] = set()
        self.usual_marks: set[str] = set()  # for a file that does not show its own

    @property
    def marks(self) -> set[str]:
        return self.shown_marks or self.usual_marks

    def top_rows(self, separator: str) -> list[tuple[int, list[str]]]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            rows = enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), start=1)
            stripped = ((number, [cell.strip() for cell in row]) for number, row in rows)
            return list(islice((row for row in stripped if any(row[1])), MAX_TITLE_ROWS))

    def chunks(self) -> Iterator[pd.DataFrame]:
        width = len(self.header)
        try:
            with pd.read_csv(
                self.path,
                sep=self.separator,
                encoding=self.encoding,
                names=range(self.widest + 1),  # one more, to notice a row that is too long
                skiprows=self.skipped,
                index_col=False,
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                compression=None,
                chunksize=max(1, CELLS_PER_CHUNK // width),
            ) as reader:
                for frame in reader:
                    cells = np.frompyfunc(str.strip, 1, 1)(frame.to_numpy())
                    lines = frame.index.to_numpy() + self.skipped + 1
                    for line in lines[(cells[:, width:] != "").any(axis=1)]:
                        raise Failure(f"{self.path}, line {line}: more cells than the header has")
                    cells = cells[:, :width]
                    repeats = (cells == np.array(self.header, object)).all(axis=1)
                    self.header_lines += lines[repeats].tolist()
                    kept = (cells != "").any(axis=1) & ~repeats
                    self.shown_marks = self.shown_marks or decimal_marks(
                        cells[kept].flat[:CELLS_FOR_MARKS]
                    )
                    if kept.any():
                        yield pd.DataFrame(cells[kept], lines[kept], dtype=object)
        except pd.errors.ParserError as error:
            raise Failure(
                f"cannot read {self.path}: {str(error).rpartition(': ')[2].strip()}"
            ) from None

    def read(self) -> pd.DataFrame:
        return pd.concat(
            [pd.DataFrame(columns=range(len(self.header)), dtype=object), *self.chunks()]
        )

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

    def where(self, cells: pd.Series, value: str) -> str:
        line, name = cells.index[cells == value][0], self.header[cells.name]
        return f"{self.path}, line {line}, column {name!r}: {value[:60]!r}"

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """NaN where a cell is empty."""
        if "," not in self.marks:
            with suppress(ValueError):  # the usual case, at C's speed
                if "_" not in "".join(cells):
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


def is_empty(cells: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(cells)
    return np.array([value.casefold() in EMPTY for value in values], dtype=bool)[codes]


def open_with_columns(path: Path, columns: list[str]) -> CsvFile:
    names = {fold(name) for name in columns}
    try:
        return CsvFile(path, names.issubset, f"the columns {', '.join(columns)}"[:400], columns)
    except NoHeader as error:
        with suppress(NoHeader):
            nearest = CsvFile(path, lambda cells: bool(cells & names), "")
            lacking = [name for name in columns if nearest.column(name) is None]
            raise Failure(f"{error}: it lacks {', '.join(lacking)[:400]}") from None
        raise
