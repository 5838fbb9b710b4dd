"""A model's outputs for files, as rows of a table, a batch at a time."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    # They become text here, because a float32 made into a Python float shows digits it never had.
    exact = output if output.dtype == torch.float64 else output.float()
    columns = exact.reshape(len(output), -1).numpy().T.astype(str).tolist()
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
    run: Run, config: RunConfig, info: DataInfo, model: nn.Module, paths: list[Path]
) -> Iterator[Rows]:
    """A header, and then each row of the files with the model's outputs behind it."""
    from losslab.tables.data import TableData  # This imports pandas, which images do without.
    from losslab.tables.predict import read_rows

    data = load_preprocessing(run, config)
    require(
        data is not None,
        "predict cannot know how this DataModule prepares a row for the model.\n  Give it a method "
        "`to_input(self, x)` that turns a batch of raw rows into the model's input, or returns x",
    )
    names, is_ours = info.columns or [], isinstance(data, TableData)
    tables = [read_rows(path, names, data.fitted if is_ours else {}) for path in paths]
    # A table's other columns are printed too, as they tell which row is which.
    shows_all = is_ours and len({tuple(each.name for each in cells) for cells, _, _ in tables}) == 1
    is_first = True
    for path, (cells, inputs, raw) in zip(paths, tables, strict=True):
        shown, start = cells if shows_all else inputs, 0
        for chunks in zip(*(each.chunks for each in shown), strict=True):
            texts = [chunk.split("\0") for chunk in chunks]
            outputs: Columns = {}
            for batch in torch.from_numpy(raw[start : start + len(texts[0])]).split(ROWS_PER_BATCH):
                x = data.to_input(batch if is_ours else batch.float())
                if (is_bad := ~x.isfinite().reshape(len(x), -1).all(dim=1)).any():
                    line = cells[0].lines[start + int(is_bad.nonzero()[0])]
                    raise Failure(
                        f"{path}, line {line}: each of {', '.join(names)} needs a finite number"
                    )
                for name, values in output_columns(model(x), info).items():
                    outputs.setdefault(name, []).extend(values)
                start += len(batch)
            rows: Rows = list(zip(*texts, *outputs.values(), strict=True))
            if is_first:
                header = [each.name for each in shown] if shows_all else names
                rows.insert(
                    0,
                    [*(f"{name}_given" if name in outputs else name for name in header), *outputs],
                )
            yield rows
            is_first = False
