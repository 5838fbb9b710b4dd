"""Reads new rows for `predict`, and points out those that are unlike the training rows."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from losslab.errors import Failure
from losslab.tables.columns import Column, TwoReadings, Values, read_column, value_text
from losslab.tables.encoding import MAX_LEVELS, raw_matrix
from losslab.tables.file import Cells, NoHeader, TableFile
from losslab.tables.reader import read_trained

log = logging.getLogger(__name__)


def open_for_prediction(path: Path, names: list[str], fitted: dict[str, Any]) -> TableFile:
    """Finds the header that has these names. A file with no header must have columns in order."""
    file = TableFile(path)
    layouts = [names]
    if all_names := fitted.get("header"):  # The run was trained on a file with no header.
        layouts += [all_names, [name for name in all_names if name not in fitted["targets"]]]
    else:
        try:
            file.find_header(names)
            return file
        except NoHeader as error:
            file.find_header()
            if not file.header_looks_like_data():
                lacking = [name for name in names if file.column(name) is None]
                raise Failure(f"{error}: it lacks {', '.join(lacking)[:400]}") from None
    file = TableFile(path)
    file.number_columns()
    for layout in layouts:
        if len(layout) == len(file.header):
            file.header = layout
            return file
    raise Failure(
        f"{path} has no header, and {len(file.header)} columns for {', '.join(names)[:400]}"
    )


def read_rows(
    path: Path, names: list[str], fitted: dict[str, Any]
) -> tuple[list[Cells], list[Cells], np.ndarray]:
    """All the file's columns, those of them that are inputs, and the inputs' raw values.

    `fitted` is empty for a user's own DataModule, whose columns are all taken to be numbers.
    """
    file = open_for_prediction(path, names, fitted)
    cells = file.read()
    if not len(cells[0].lines):
        raise Failure(f"{path} has no rows")
    inputs = [cells[index] for name in names if (index := file.column(name)) is not None]
    columns = fitted.get("columns") or [{"kind": "number"}] * len(names)

    def values_of(own: Cells, column: Column) -> Values:
        if not fitted:
            return read_column(
                own, column, {"decimal": "."} if file.separator == "," else {}
            ).values
        values = read_trained(own, column, fitted, file.separator, {})
        compare_with_training(own, column, values)
        return values

    try:
        raw = raw_matrix(columns, map(values_of, inputs, columns), len(cells[0].lines))
    except TwoReadings as error:
        raise Failure(
            f"{error}. Save the file in the same way as the one that the run was trained on"
        ) from None
    return cells, inputs, raw


def compare_with_training(cells: Cells, column: Column, values: Values) -> None:
    """Warns of unseen levels and far-off numbers. Refuses a column that has no known value."""
    where = f"{cells.path}, column {cells.name!r}"
    if "levels" in column:
        unseen = Counter(np.asarray(values[~values.isin(column["levels"])]).tolist())
        named = ", ".join(f"{text[:30]!r} ({count})" for text, count in unseen.most_common(5))
        if unseen.total() == len(values) and len(column["levels"]) < MAX_LEVELS:
            known = ", ".join(map(repr, column["levels"][:5]))
            raise Failure(
                f"{where}: training saw none of its values, such as {named}. It saw {known}"
            )
        if unseen:
            message = "%s: %d of %d rows have a level that the model does not know: %s"
            log.warning(message, where, unseen.total(), len(values), named)
        return
    if np.isnan(values).all() and not column["has_gaps"]:
        raise Failure(f"{where} has no value in any row, and had one in every row of training")
    low = column.get("low", column["centre"] - 3 * column["scale"])  # Version 0.3.0 kept no range.
    high = column.get("high", column["centre"] + 3 * column["scale"])
    if (is_far := (values < low - (high - low)) | (values > high + (high - low))).any():
        low, high, first = (value_text(column, each) for each in (low, high, values[is_far][0]))
        message = "%s: %d of %d rows lie far outside training's %s to %s, such as %s on line %d"
        log.warning(
            message, where, is_far.sum(), len(values), low, high, first, cells.lines[is_far][0]
        )
