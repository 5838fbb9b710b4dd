"""A model's outputs for files, as rows of a table, a batch at a time."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from losslab.data.images import ImageData
from losslab.data.info import DataInfo
from losslab.data.pictures import find_pictures, report_skipped
from losslab.engine.input_ranges import check_like_training
from losslab.engine.weights import has_to_input, load_data
from losslab.errors import Failure, UsageError, require
from losslab.runs.folder import Run

if TYPE_CHECKING:
    from losslab.files.csv_input import CsvFile

VALUES_PER_BATCH = 200_000  # 255 small grey pictures, or a few large ones
ROWS_PER_BATCH = 4096
Rows = list[Any]


def output_columns(output: Any, info: DataInfo) -> dict[str, list[Any]]:
    """A label and its probability, or each number of each output."""
    if info.classes and isinstance(output, Tensor):
        scores = output.reshape(len(output), -1).float()
        if scores.shape[1] == 1 and len(info.classes) == 2:  # one logit, for the second class
            scores = torch.cat([0 * scores, scores], dim=1)
        wrong = f"the model gives {scores.shape[1]} scores for {len(info.classes)} classes"
        require(scores.shape[1] == len(info.classes), wrong)
        chances, indices = scores.softmax(dim=1).max(dim=1)
        labels = [info.classes[index] for index in indices.tolist()]
        return {"label": labels, "probability": chances.double().round(decimals=6).tolist()}
    parts = {"prediction": output}
    if not isinstance(output, Tensor):
        named = output.items() if isinstance(output, dict) else enumerate(output)
        parts = {f"prediction_{name}": part for name, part in named}
    columns = {}
    for name, part in parts.items():
        values = part.reshape(len(part), -1).float().numpy().T
        fits = info.targets and len(info.targets) == len(values)
        for suffix, column in zip(
            info.targets or () if fits else range(len(values)), values, strict=True
        ):
            # As text, a float32 has none of the digits that it does not know.
            columns[f"{name}_{suffix}" if len(values) > 1 else name] = column.astype(str).tolist()
    return columns


def predict_pictures(run: Run, model: nn.Module, paths: list[Path]) -> Iterator[Rows]:
    config, info = run.config(), run.data_info()
    data = load_data(run, config) if has_to_input(config) else None
    if not isinstance(data, ImageData):
        raise UsageError(
            "predict cannot know how this data reads a file: it is no ImageData, and has no `columns`"
        )
    files: list[str] = []
    for path in paths:
        skipped = Counter[str]()
        found = find_pictures(path, skipped) if path.is_dir() else [str(path)]
        report_skipped(skipped)
        require(found, f"{path} holds no pictures")
        files += found
    size = max(16, VALUES_PER_BATCH // math.prod(data.input_shape))
    for start in range(0, len(files), size):
        batch = files[start : start + size]
        pixels = torch.stack([data.read(file) for file in batch])
        columns = {"file": batch} | output_columns(model(data.to_input(pixels)), info)
        yield [list(columns)] * (start == 0) + list(zip(*columns.values(), strict=True))


def predict_rows(run: Run, model: nn.Module, files: list["CsvFile"]) -> Iterator[Rows]:
    from losslab.data.columns import values_of  # imports pandas, which pictures do without
    from losslab.data.table import TableData

    config, info = run.config(), run.data_info()
    data: Any = load_data(run, config) if has_to_input(config) else None
    names, is_first = info.columns or [], True
    # A table's other columns stay, as they tell which row is which.
    whole = isinstance(data, TableData) and all(each.header == files[0].header for each in files)
    for file in files:
        if isinstance(data, TableData):
            data.read_as_in_training(file)
        positions = [file.column(name) or 0 for name in names]
        for frame in file.chunks():
            if isinstance(data, TableData):
                pairs = zip(positions, data.fitted["columns"], strict=True)
                raw = data.raw([values_of(file, frame[at], column) for at, column in pairs])
                shown = frame if whole else frame[positions]
                inputs = shown.to_numpy().T.tolist()
            else:
                numbers = np.stack([file.numbers(frame[at]) for at in positions], axis=1)
                raw, inputs = torch.from_numpy(numbers).float(), numbers.T.tolist()
            x = (data.to_input(part) if data else part for part in raw.split(ROWS_PER_BATCH))
            if data is None:
                require_finite(file, frame.index, raw, names)
                check_like_training(run, names, raw)
            outputs: dict[str, list[Any]] = {}
            for start, part in zip(range(0, len(raw), ROWS_PER_BATCH), x, strict=True):
                require_finite(file, frame.index[start:], part, names)
                for name, values in output_columns(model(part), info).items():
                    outputs.setdefault(name, []).extend(values)
            header = [
                f"{n}_given" if n in outputs else n for n in (file.header if whole else names)
            ]
            yield [[*header, *outputs]] * is_first + list(
                zip(*inputs, *outputs.values(), strict=True)
            )
            is_first = False
    if is_first:
        raise Failure(f"{files[0].path} has no rows")


def require_finite(file: "CsvFile", lines: Any, x: Tensor, names: list[str]) -> None:
    for row in (~x.isfinite()).reshape(len(x), -1).any(dim=1).nonzero()[:1, 0].tolist():
        raise Failure(
            f"{file.path}, line {lines[row]}: each of {', '.join(names)} needs a finite number"
        )
