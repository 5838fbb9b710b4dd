"""Parses CSV, JSON and TensorBoard logs into tables of numbers, one for each named run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from losslab.compare.foreign.columns import EPOCH, STEP, is_relevant
from losslab.compare.foreign.csv_log import CsvLog, is_empty
from losslab.compare.foreign.sources import EVENTS, STAGE_WORDS, parse_download_name
from losslab.curves.names import normalize_name, words
from losslab.errors import Failure
from losslab.tables.file import NoHeader, check_size

# A log has a column for each logged name. A gap is None, because NaN may be a logged value.
Log: TypeAlias = pd.DataFrame
NOTHING: Any = None  # It is typed as Any so that mypy lets numpy's functions take it.
AFTER_HEADER = "after a header"  # This added column marks each row that follows a repeated header.
SPLIT_COLUMNS = ("set", "split", "phase", "stage", "mode", "subset", "dataset")
RUN = "the run"  # This added column names each row's run, in a file that holds several.
RUN_COLUMNS = ("run", "run_id", "run_name", "model", "experiment", "trial", "fold", "seed")
NAME_COLUMNS = ("tag", "metric", "name", "key", "variable")
WANDB_COLUMN = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


def read_logs(paths: list[Path], named: list[str]) -> dict[str, Log]:
    """The logs in one source's files, by run name. A single run has the name ""."""
    path = paths[0]
    if path.is_dir() or EVENTS in path.name:
        return {"": from_series(read_events(path, named))}
    if parse_download_name(path):
        return {"": from_series([each for path in paths for each in read_download(path)])}
    if path.suffix.lower() in (".json", ".jsonl"):
        return {"": read_json(path, named)}
    log = read_csv(path, named)
    if RUN in log:
        return {str(run): rows.drop(columns=RUN) for run, rows in log.groupby(RUN, sort=False)}
    return wandb_runs(log) or {"": log}


def wandb_runs(log: Log) -> dict[str, Log]:
    """The runs in a W&B export, which has them side by side in columns named "<run> - <name>"."""
    runs: dict[str, dict[str, str]] = {}
    for column in log.columns:
        if (match := WANDB_COLUMN.fullmatch(column)) and not match[3]:
            runs.setdefault(match[1], {})[column] = match[2]
    shared = [column for column in log.columns if not WANDB_COLUMN.fullmatch(column)]
    return {run: log[[*shared, *own]].rename(columns=own) for run, own in runs.items()}


def read_csv(path: Path, named: list[str]) -> Log:
    def is_wanted(name: str) -> bool:
        return is_relevant(name.rpartition(" - ")[2], named) or normalize_name(name) in map(
            normalize_name, named
        )

    file = CsvLog(path)
    try:
        file.find_header(parts=["loss", "value", *map(normalize_name, named)])
    except NoHeader:
        advice = "name the columns with --train-column and --val-column"
        raise Failure(f"{path}: found no header row with a loss column; {advice}") from None
    frame = without_totals(file, file.frame)

    def cells(index: int) -> np.ndarray:
        return np.where(is_empty(frame[index]), NOTHING, file.numbers(frame[index]))

    names, value = file.column(*NAME_COLUMNS), file.column("value")
    wanted = {
        name: index for index, name in enumerate(file.header) if is_wanted(name) or index == value
    }
    for name in wanted:
        file.column(name)  # This raises an error if two columns have the same name.
    log = Log({name: cells(index) for name, index in wanted.items()}, frame.index, dtype=object)
    if names is not None and value is not None:
        log = pivot_to_wide(log, [file.header[value]], frame[names], "{label}", named)
    split = file.column(*SPLIT_COLUMNS)
    if split is not None and any(label.lower().startswith("train") for label in frame[split]):
        measured = [name for name in log.columns if normalize_name(name) not in (*EPOCH, *STEP)]
        log = pivot_to_wide(log, measured, frame[split], "{label}/{name}", named)
    if runs := run_names(file, frame):
        log[RUN] = runs
    headers_above = np.searchsorted(file.repeated_headers, frame.index)
    log[AFTER_HEADER] = np.diff(headers_above, prepend=0) > 0
    return log


def without_totals(file: CsvLog, frame: pd.DataFrame) -> pd.DataFrame:
    """The table without the rows of totals and notes that people add to a spreadsheet."""
    if (epoch := file.column(*EPOCH)) is not None:
        frame = frame[frame[epoch].str.match(r"\d|$").astype(bool)]
        return frame.replace({epoch: r"/\d+$"}, {epoch: ""}, regex=True)  # "3/10" is epoch 3.
    labels = frame[file.column(*STEP) or 0]
    return frame[~labels.str.match(r"(?i)(total|sum|mean|average)\b").astype(bool)]


def run_names(file: CsvLog, frame: pd.DataFrame) -> list[str]:
    """Each row's run name, such as "model=cnn seed=1", or [] if no column tells runs apart."""
    indices = [index for name in RUN_COLUMNS if (index := file.column(name)) is not None]
    parts = [
        file.header[index] + "=" + frame[index] for index in indices if frame[index].nunique() > 1
    ]
    return [" ".join(row) for row in zip(*parts, strict=True)]


def pivot_to_wide(
    log: Log, measured: list[str], labels: pd.Series, pattern: str, named: list[str]
) -> Log:
    """The log pivoted from long form, where `labels` says what each row holds, to wide form."""
    wide = {
        title: log[name].where(labels == label, None)
        for label in labels.unique()
        for name in measured
        if is_relevant(title := pattern.format(label=label, name=name), named)
    }
    return log.drop(columns=measured).assign(**wide)


def load_json(path: Path) -> Any:
    try:
        check_size(path)
        if path.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        return json.loads(path.read_bytes())
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not JSON: {error}") from None


def lists_in(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in content.items():
        if isinstance(value, list):
            yield prefix + name, value
        elif isinstance(value, dict) and all(key.isdigit() for key in value):  # pandas writes this.
            yield prefix + name, list(value.values())
        elif isinstance(value, dict):
            yield from lists_in(value, f"{prefix}{name}/")


def aligned(lists: dict[str, list[Any]], named: list[str]) -> dict[str, dict[int, Any]]:
    """Each list's values by row index, with much shorter lists spread evenly over the rows.

    A list of at most half the length was logged less often, such as by epoch and not by step.
    """
    lists = {name: values for name, values in lists.items() if is_relevant(name, named) and values}
    length = max(map(len, lists.values()), default=0)
    columns = {}
    for name, values in lists.items():
        stride = length / len(values) if 2 * len(values) <= length else 1
        columns[name] = {round((n + 1) * stride) - 1: value for n, value in enumerate(values)}
        if stride > 1:
            columns.setdefault("step", {n: n + 1 for n in range(length)})
    return columns


def read_json(path: Path, named: list[str]) -> Log:
    """The log in a JSON file: a list of records (Hugging Face) or a list for each name (Keras)."""
    content = load_json(path)
    if isinstance(content, dict):
        content = content.get("log_history") or content.get("history") or content
    if isinstance(content, dict):
        columns = aligned(dict(lists_in(content)), named)
    elif isinstance(content, list) and all(isinstance(record, dict) for record in content):
        names = dict.fromkeys(name for record in content for name in record)
        columns = {
            name: {n: each[name] for n, each in enumerate(content) if name in each}
            for name in names
        }
    else:
        raise Failure(f"{path} must hold a list of records, or a list of values for each name")
    length = max((max(column, default=-1) + 1 for column in columns.values()), default=0)
    try:
        numbers = {
            name: [None if column.get(n) is None else float(column[n]) for n in range(length)]
            for name, column in columns.items()
            if is_relevant(name, named)
        }
    except (TypeError, ValueError) as error:
        raise Failure(f"{path} has a value that is not a number: {error}") from None
    return Log(numbers, dtype=object)


# A series is a name and its (step, value) pairs, in the order in which they were written.
Series = tuple[str, list[tuple[int, float]]]


def read_download(path: Path) -> Iterator[Series]:
    """The series in a file from TensorBoard's download button. Its tag is in the file's name."""
    _, name = parse_download_name(path) or ("", "")
    if path.suffix.lower() == ".json":
        try:
            points = [(int(step), float(value)) for _, step, value in load_json(path)]
        except (TypeError, ValueError):
            raise Failure(f"{path} is not a list of [wall time, step, value]") from None
        yield name, points
    else:
        file = CsvLog(path)
        file.find_header(["Step", "Value"])
        frame = file.frame
        steps = file.numbers(frame[file.column("step")]).tolist()
        values = file.numbers(frame[file.column("value")]).tolist()
        yield name, list(zip(steps, values, strict=True))


def read_events(path: Path, named: list[str]) -> list[Series]:
    """The scalars in an event file or folder, including Keras's train and validation subfolders."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    files = {path: ""} if path.is_file() else dict.fromkeys(sorted(path.glob(f"*{EVENTS}*")), "")
    for file in sorted(path.glob(f"*/*{EVENTS}*")):
        if words(file.parent.name) & STAGE_WORDS:
            files[file] = file.parent.name
    found: dict[str, list[tuple[int, float]]] = {}
    for file, folder in files.items():
        for event in EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                # The tag is not repeated if `add_scalars` already put it in the folder's name.
                tag = value.tag.removeprefix("epoch_")
                name = (
                    folder
                    if normalize_name(tag) in normalize_name(folder)
                    else f"{folder}/{tag}".lstrip("/")
                )
                is_scalar = not (value.tensor.tensor_shape.dim or value.tensor.string_val)
                if is_scalar and is_relevant(name, named):
                    number = float(make_ndarray(value.tensor))
                    found.setdefault(name, []).append((event.step, number))
    return list(found.items())


def from_series(series: list[Series]) -> Log:
    """The series merged by step. One whose steps start over is a later run, and gets later rows."""
    rows: dict[tuple[int, float], dict[str, float]] = {}
    for name, points in series:
        run, before = 0, None
        for step, value in points:
            first_step = points[0][0]
            if before is not None and step <= first_step < before:
                run += 1
            rows.setdefault((run, step), {"step": step})[name] = value
            before = step
    names = ["step", *(name for name, _ in series)]
    ordered = [rows[key] for key in sorted(rows)]
    return Log({name: [row.get(name) for row in ordered] for name in names}, dtype=object)
