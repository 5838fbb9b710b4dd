"""A model's outputs for files, as rows of a table, a batch at a time."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from losslab.config import RunConfig
from losslab.data.info import DataInfo
from losslab.errors import Failure, UsageError, require
from losslab.images.data import ImageData
from losslab.images.decoding import (
    UnreadableImage,
    count_endings,
    find_files,
    is_image,
    report_skipped,
)
from losslab.inference.logits import two_scores
from losslab.inference.preprocessing import load_preprocessing
from losslab.runs.folder import Run

if TYPE_CHECKING:
    from losslab.tables.csv_input import CsvFile

log = logging.getLogger(__name__)
VALUES_PER_BATCH = 200_000  # 255 small grey images, or a few large ones
MIN_IMAGES_PER_BATCH = 16
ROWS_PER_BATCH = 4096
Rows = list[Any]
Columns = dict[str, list[Any]]


def output_columns(output: Any, info: DataInfo) -> Columns:
    """A label and its probability, or each number of each output."""
    if isinstance(output, Tensor):
        if info.classes:
            return label_columns(output, info.classes)
        return number_columns("prediction", output, info.targets)
    columns: Columns = {}
    for name, part in output.items() if isinstance(output, dict) else enumerate(output):
        columns |= number_columns(f"prediction_{name}", part, info.targets)
    return columns


def label_columns(output: Tensor, classes: list[str]) -> Columns:
    scores = output.reshape(len(output), -1).float()
    if scores.shape[1] == 1 and len(classes) == 2:
        scores = two_scores(scores)
    wrong = f"the model gives {scores.shape[1]} scores for {len(classes)} classes"
    require(scores.shape[1] == len(classes), wrong)
    probabilities, indices = scores.softmax(dim=1).max(dim=1)
    labels = [classes[index] for index in indices.tolist()]
    return {"label": labels, "probability": probabilities.double().round(decimals=6).tolist()}


def number_columns(name: str, output: Tensor, targets: list[str] | None) -> Columns:
    # Text, because a float32 that became a Python float would show digits that it never had.
    columns = output.reshape(len(output), -1).float().numpy().T.astype(str).tolist()
    if len(columns) == 1:
        return {name: columns[0]}
    suffixes = targets if targets and len(targets) == len(columns) else range(len(columns))
    return {f"{name}_{suffix}": column for suffix, column in zip(suffixes, columns, strict=True)}


def predict_images(
    run: Run, config: RunConfig, info: DataInfo, model: nn.Module, paths: list[Path]
) -> Iterator[Rows]:
    data = load_preprocessing(run, config)
    if not isinstance(data, ImageData):
        raise UsageError(
            "predict cannot know how this data reads a file: it is no ImageData, and has no `columns`"
        )
    files: list[str] = []
    for path in paths:
        found = find_files(path) if path.is_dir() else []
        report_skipped(count_endings([file for file in found if not is_image(file)]))
        images = list(filter(is_image, found)) if path.is_dir() else [str(path)]
        require(images, f"{path} holds no images")
        files += images
    size = max(MIN_IMAGES_PER_BATCH, VALUES_PER_BATCH // math.prod(data.input_shape))
    predicted = 0
    for start in range(0, len(files), size):
        names, pixels = [], []
        for file in files[start : start + size]:
            try:
                pixels.append(data.read(file))
                names.append(file)
            except UnreadableImage as error:
                log.error("%s", error)
        if names:
            output = model(data.to_input(torch.stack(pixels)))
            columns = {"file": names} | output_columns(output, info)
            rows = list(zip(*columns.values(), strict=True))
            yield rows if predicted else [list(columns), *rows]
            predicted += len(names)
    if predicted < len(files):
        raise Failure(f"{len(files) - predicted} of {len(files)} images could not be read")


def predict_rows(
    run: Run, config: RunConfig, info: DataInfo, model: nn.Module, files: list["CsvFile"]
) -> Iterator[Rows]:
    from losslab.tables.data import TableData  # imports pandas, which images do without

    data = load_preprocessing(run, config)
    require(
        data is not None,
        "predict cannot know how this DataModule prepares a row for the model. Give it the method "
        "`to_input(self, x)`, which turns a batch of raw rows into the model's input, or returns x",
    )
    names = info.columns or []
    # A table's other columns stay, as they tell which row is which.
    same_headers = all(file.header == files[0].header for file in files)
    shows_all = isinstance(data, TableData) and same_headers
    is_first = True
    for file in files:
        if isinstance(data, TableData):
            data.read_as_in_training(file)
        positions = [file.column(name) for name in names]
        for frame in file.chunks():
            cells = [frame[at] for at in positions]
            if isinstance(data, TableData):
                raw = data.raw_from_cells(file, cells)
                inputs = (frame if shows_all else frame[positions]).to_numpy().T.tolist()
            else:
                numbers = np.stack([file.numbers(column) for column in cells], axis=1)
                raw, inputs = torch.from_numpy(numbers).float(), numbers.T.tolist()

            outputs: Columns = {}
            for start in range(0, len(raw), ROWS_PER_BATCH):
                batch = raw[start : start + ROWS_PER_BATCH]
                x = data.to_input(batch)
                require_finite(file, frame.index[start:], x, names)
                for name, values in output_columns(model(x), info).items():
                    outputs.setdefault(name, []).extend(values)

            rows: Rows = list(zip(*inputs, *outputs.values(), strict=True))
            if is_first:
                shown = file.header if shows_all else names
                header = [f"{name}_given" if name in outputs else name for name in shown]
                rows.insert(0, [*header, *outputs])
            yield rows
            is_first = False
    if is_first:
        raise Failure(f"{files[0].path} has no rows")


def require_finite(file: "CsvFile", lines: Any, x: Tensor, names: list[str]) -> None:
    is_bad = ~x.isfinite().reshape(len(x), -1).all(dim=1)
    if is_bad.any():
        line = lines[int(is_bad.nonzero()[0])]
        raise Failure(f"{file.path}, line {line}: each of {', '.join(names)} needs a finite number")
