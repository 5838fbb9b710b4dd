"""Converts a parsed log to our history format: a history per run, with a row per validation."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from losslab.compare.foreign.columns import Choice, choose
from losslab.compare.foreign.formats import AFTER_HEADER, NOTHING, Log, read_logs
from losslab.compare.summary import Record
from losslab.curves.history import Axis, Row
from losslab.errors import Failure

LOSSES = ["train/loss", "val/loss"]
COUNTERS = ["epoch", "step"]
MERGED_BY = {"epoch": "max", "step": "max", "lr": "first"}  # Other columns are averaged.
NOT_A_NUMBER = np.inf  # This replaces a logged NaN, which pandas would take for a gap.


def read_records(
    source: str, paths: list[Path], train: str | None = None, val: str | None = None
) -> list[Record]:
    records = []
    for name, log in read_logs(paths, [each for each in (train, val) if each]).items():
        counts = {str(key): int(np.not_equal(log[key].to_numpy(), NOTHING).sum()) for key in log}
        try:
            choice = choose(counts, train, val)
        except Failure as error:
            raise Failure(f"{source}: {error if len(log) else 'no rows'}") from None
        columns = {key: sum_columns(log, names) for key, names in choice.columns.items() if names}
        frame, unit_notes = with_fractions(pd.DataFrame(columns), choice)
        notes = choice.notes + unit_notes
        frame[AFTER_HEADER] = log.get(AFTER_HEADER, False)
        has_values = frame.filter([*LOSSES, "lr"]).notna().any(axis=1)
        runs = list(split_runs(frame[has_values]))
        title = f"{source}: {name}" if name else source
        for number, run in enumerate(runs, start=1):
            rows, axis = to_rows(run)
            if rows:
                label = f"{title}, run {number}" if len(runs) > 1 else title
                records.append(Record(label, rows, given_axis=axis, remarks=notes))
    if not records:
        raise Failure(f"{source}: no rows with a loss")
    return records


def with_fractions(frame: pd.DataFrame, choice: Choice) -> tuple[pd.DataFrame, list[str]]:
    """The frame with its accuracies as fractions, and a note for each that was a percentage."""
    notes = []
    for key in frame.filter(["train/acc", "val/acc"]):
        [name] = choice.columns[key]
        highest = frame[key][np.isfinite(frame[key])].max()
        if highest > 100:
            frame = frame.drop(columns=key)
            notes.append(f"{name} was left out: it exceeds 100, so it is no accuracy.")
        elif highest > 1 or name == "eval_top1":  # timm always logs percentages.
            frame = frame.assign(**{key: frame[key] / 100})
            notes.append(f"{name} is a percentage, and was divided by 100.")
    return frame, notes


def sum_columns(log: Log, names: list[str]) -> pd.Series:
    """The sum of the named columns in each row, or NaN where none of them was logged."""
    cells = log[names].to_numpy()
    absent = np.equal(cells, NOTHING)
    values = np.where(absent, 0, cells).astype(float)
    values[~np.isfinite(values)] = NOT_A_NUMBER
    return pd.Series(np.where(absent.all(axis=1), np.nan, values.sum(axis=1)), log.index)


def split_runs(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """The runs in a log that several runs were appended to.

    An epoch or step counter that goes back to its start begins a new run. One that goes back part
    of the way is a resumed run, whose rows replace the earlier ones.
    """
    counters = [key for key in COUNTERS if key in frame]
    if not counters or not len(frame):
        yield frame
        return
    frame = frame.assign(**{key: frame[key].bfill().ffill() for key in counters})
    counter = next((key for key in counters if frame[key].nunique() > 1), counters[0])
    if not frame[AFTER_HEADER].any() and not frame.duplicated(counters).any():
        falls = (frame[counter].diff() < 0).sum()
        if falls > 1 or len(frame) == 2 or counters == [counter]:  # The rows are out of order.
            frame = frame.sort_values(counters, kind="stable")
    xs = frame[counter].tolist()
    kept: list[int] = []  # These are the indices of the current run's rows.
    for index, (x, after_header) in enumerate(zip(xs, frame[AFTER_HEADER], strict=True)):
        went_back = kept and x < xs[kept[-1]]
        # After a run of a single epoch the counter cannot go back, so only the header tells.
        began_again = kept and after_header and x == xs[kept[0]] == xs[kept[-1]]
        if went_back or began_again:
            if x <= xs[kept[0]]:
                yield frame.iloc[kept]
                kept = []
            while kept and xs[kept[-1]] >= x:
                kept.pop()
        kept.append(index)
    yield frame.iloc[kept]


def to_rows(run: pd.DataFrame) -> tuple[list[Row], Axis]:
    """One run's history and its x axis. Values between two validations are merged into one row."""
    run = without_final_validation(run.drop(columns=AFTER_HEADER))
    is_end = ends_a_row(run)
    ends = run[is_end]
    if "step" in run and "epoch" not in run and (ends["step"].diff()[1:] == 1).all():
        run = run.rename(columns={"step": "epoch"})  # Steps that count up by 1 are epochs.
        ends = run[is_end]
    has_steps = "step" in run and (ends["step"].diff()[1:] > 0).all()
    fractional = "epoch" in run and (ends["epoch"] % 1 != 0).any()
    by_step = has_steps and ("epoch" not in run or fractional or ends["epoch"].duplicated().any())
    if by_step or fractional:  # Each value joins the first validation at or after it.
        key = "step" if by_step else "epoch"
        groups = np.searchsorted(ends[key], run[key])
        run, groups = run[groups < len(ends)], groups[groups < len(ends)]
    else:
        groups = run.get("epoch", run.get("step", run.index)).to_numpy()
    table = run.groupby(groups).agg({key: MERGED_BY.get(key, "mean") for key in run})
    table = table.dropna(subset=[key for key in LOSSES if key in run], how="all")
    if "epoch" not in table:
        table["epoch"] = 0 if "step" in table else range(len(table))
    axis: Axis = "step" if by_step or ("epoch" not in run and "step" in run) else "epoch"
    if axis == "epoch" and not has_steps:
        table = table.drop(columns="step", errors="ignore")
    return [as_row(cells) for cells in table.to_dict("records")], axis


def ends_a_row(run: pd.DataFrame) -> pd.Series:
    """A mask of the log rows that end a history row: those with a validation or else train loss."""
    for key in ("val/loss", "train/loss"):
        if key in run and run[key].notna().any():
            return run[key].notna()
    return run[run.columns[-1]].notna()


def as_row(cells: Row) -> Row:
    """The cells without the gaps, and with whole epochs and steps as ints."""
    row = {key: value for key, value in cells.items() if not math.isnan(value)}
    return row | {key: int(row[key]) for key in COUNTERS if key in row and row[key] % 1 == 0}


def without_final_validation(run: pd.DataFrame) -> pd.DataFrame:
    """The run without a `validate` call after the fit, which Lightning logs as an extra epoch."""
    if {"val/loss", *COUNTERS} <= {*run} and len(ends := run[run["val/loss"].notna()]) > 2:
        # Such a call comes at most one step after the last real validation.
        gaps = ends["step"].diff()
        if gaps.iloc[-1] <= 1 < gaps.iloc[-2]:
            return run.drop(ends.index[-1])
    return run
