"""A training log in a CSV file, as a frame of text whose columns can be read as numbers."""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from losslab.errors import Failure
from losslab.tables.cells import EMPTY
from losslab.tables.columns import TwoReadings, read_column
from losslab.tables.file import END, Cells, TableFile


class CsvLog(TableFile):
    @cached_property
    def frame(self) -> pd.DataFrame:
        """The cells, with the line numbers as the index and the columns numbered from 0."""
        columns = self.read()
        texts = {index: each.texts() for index, each in enumerate(columns)}
        return pd.DataFrame(texts, columns[0].lines, dtype=object)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that cannot be separators of thousands, such as the comma in 0,5."""
        text = END.join(self.frame.to_numpy().flat)
        return {"".join(marks) for marks in re.findall(r"\b0([.,])\d|\d([.,])(?!\d{3}\b)\d", text)}

    def numbers(self, cells: pd.Series) -> np.ndarray:
        """A column of `frame` as numbers. Logs have three decimals far more often than thousands."""
        # A loss that was logged without `.item()` is written as tensor(0.5).
        text = re.sub(r"tensor\(([^,)\0]+)[^\0]*", r"\1", END.join(cells))
        own = Cells(
            self.path, self.header[cells.name], cells.index.to_numpy(), [text][: len(cells)]
        )
        usual = {"decimal": "," if self.decimal_marks == {","} else "."}
        if "," in text and len(self.decimal_marks) != 1:
            usual = {}
        try:
            return read_column(own, {"kind": "number"}, usual).values
        except TwoReadings as error:
            raise Failure(f"{error}: it has decimals or thousands. Use a decimal point") from None


def is_empty(cells: pd.Series) -> np.ndarray:
    return cells.str.casefold().isin(EMPTY).to_numpy()
