"""`predict`: labels for pictures, or values for the rows of a CSV file."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from losslab.analysis.names import fold
from losslab.commands.arguments import parser_for
from losslab.console import printable
from losslab.data.info import DataInfo
from losslab.errors import Failure, UsageError, require
from losslab.runs.csv_files import csv_text, read_table
from losslab.runs.folder import Run

VALUES_PER_BATCH = 200_000  # 255 small grey pictures, or a few large ones


@runtime_checkable
class ReadsFiles(Protocol):
    """A model whose predictions are neither labels nor numbers."""

    def predict_file(self, path: Path, info: DataInfo) -> str: ...


def main(arguments: list[str]) -> None:
    parser = parser_for("predict")
    parser.add_argument(
        "files", metavar="FILE", nargs="+", type=Path, help="picture, folder or CSV"
    )
    options = parser.parse_args(arguments)
    run = Run.open(options.run)
    for path in options.files:
        require(path.exists(), f"{path} does not exist")

    import torch

    from losslab.data.images import ImageData
    from losslab.engine import build
    from losslab.engine.weights import load_model

    config, info = run.config(), run.data_info()
    model = load_model(run, config)
    if isinstance(model, ReadsFiles):
        for path in options.files:
            with torch.inference_mode():
                text = model.predict_file(path, info)
            print(printable(text) if sys.stdout.isatty() else text)
        return
    if info.columns:
        batches = predict_rows(model, info.columns, info.classes, options.files)
    else:
        data = build.build_data(config)
        if not isinstance(data, ImageData):
            raise UsageError("predict needs data that is an ImageData or has `columns`")
        size = max(16, VALUES_PER_BATCH // math.prod(data.input_shape))
        batches = predict_pictures(model, data, info.classes or [], options.files, size)
    with torch.inference_mode():
        for rows in batches:
            text = csv_text(rows)
            sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


def predict_pictures(
    model: Any, data: Any, classes: list[str], paths: list[Path], size: int
) -> Iterator[list[Any]]:
    import torch

    from losslab.data.pictures import find_pictures

    files: list[str] = []
    for path in paths:
        found = find_pictures(path) if path.is_dir() else [str(path)]
        require(found, f"{path} holds no pictures")
        files += found
    header = [("file", "label", "probability")]
    for start in range(0, len(files), size):
        batch = files[start : start + size]
        scores = model(data.to_input(torch.stack([data.read(file) for file in batch])))
        labelled = zip(batch, labels(scores, classes), strict=True)
        yield header + [(file, *label) for file, label in labelled]
        header = []


def predict_rows(
    model: Any, columns: list[str], classes: list[str] | None, paths: list[Path]
) -> Iterator[list[Any]]:
    import torch

    inputs = [row for path in paths for row in read_inputs(path, columns)]
    yield [[*columns, *(["label", "probability"] if classes else ["prediction"])]]
    for start in range(0, len(inputs), 4096):
        batch = inputs[start : start + 4096]
        scores = model(torch.tensor(batch)).reshape(len(batch), -1)
        # Through str, a float32 prints without the digits that it does not have.
        values = (
            labels(scores, classes) if classes else [[float(str(v))] for v in scores[:, 0].numpy()]
        )
        yield [[*row, *value] for row, value in zip(batch, values, strict=True)]


def labels(scores: Any, classes: list[str]) -> list[Any]:
    probabilities, indices = scores.softmax(dim=1).max(dim=1)
    pairs = zip(indices.tolist(), probabilities.tolist(), strict=True)
    return [(classes[index], round(probability, 6)) for index, probability in pairs]


def read_inputs(path: Path, columns: list[str]) -> Iterator[list[float]]:
    names = {fold(name) for name in columns}
    table = read_table(path, names.issubset, f"the columns {', '.join(columns)}", columns)
    positions = [table.column(name) or 0 for name in columns]
    for line in table.rows:
        values = [table.number(line, at) for at in positions]
        row = [value for value in values if value is not None and math.isfinite(value)]
        if len(row) < len(columns):
            raise Failure(
                f"{path}, line {line}: each of {', '.join(columns)} needs a finite number"
            )
        yield row
