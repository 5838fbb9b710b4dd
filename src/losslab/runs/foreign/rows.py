"""A log as histories of our own form: one for each run, with a row for each validation."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from losslab.analysis.history import Axis, Row
from losslab.analysis.summary import Record
from losslab.errors import Failure
from losslab.runs.foreign.columns import choose
from losslab.runs.foreign.formats import AFTER_HEADER, NOTHING, Log, read_logs

LOSSES = ["train/loss", "val/loss"]
COUNTERS = ["epoch", "step"]
NOT_A_NUMBER = np.inf  # for a logged NaN, which pandas would take for a gap


def read_records(
    source: str, paths: list[Path], train: str | None = None, val: str | None = None
) -> list[Record]:
    records = []
    for name, log in read_logs(paths, [each for each in (train, val) if each]).items():
        counts = {
            str(column): int(np.not_equal(log[column].to_numpy(), NOTHING).sum()) for column in log
        }
        try:
            choice = choose(counts, train, val)
        except Failure as error:
            raise Failure(f"{source}: {error if len(log) else 'no rows'}") from None
        frame = pd.DataFrame(
            {key: added(log, names) for key, names in choice.columns.items() if names}
        )
        frame[AFTER_HEADER] = log.get(AFTER_HEADER, False)
        runs = list(split_runs(frame[frame.filter([*LOSSES, "lr"]).notna().any(axis=1)]))
        for number, run in enumerate(runs, start=1):
            rows, axis = to_rows(run)
            label = source + f": {name}" * bool(name) + f", run {number}" * (len(runs) > 1)
            records += [Record(label, rows, given_axis=axis, remarks=choice.notes)] * bool(rows)
    if not records:
        raise Failure(f"{source}: no rows with a loss")
    return records


def added(log: Log, names: list[str]) -> pd.Series:
    cells = log[names].to_numpy()
    absent = np.equal(cells, NOTHING)
    values = np.nan_to_num(
        np.where(absent, 0, cells).astype(float), nan=NOT_A_NUMBER, posinf=np.inf, neginf=np.inf
    )
    return pd.Series(np.where(absent.all(axis=1), np.nan, values.sum(axis=1)), log.index)


def split_runs(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """A counter that goes back to its start begins a new run. Going part of the way is a resume."""
    counters = [key for key in COUNTERS if key in frame]
    if not counters or not len(frame):
        yield frame
        return
    frame = frame.assign(**{key: frame[key].bfill().ffill() for key in counters})
    counter = next((key for key in counters if frame[key].nunique() > 1), counters[0])
    if not frame[AFTER_HEADER].any() and not frame.duplicated(counters).any():
        falls = (frame[counter].diff() < 0).sum()
        if falls > 1 or len(frame) == 2 or counters == [counter]:  # sorted by something else
            frame = frame.sort_values(counters, kind="stable")
    places, kept = frame[counter].tolist(), list[int]()
    for at, (place, after_header) in enumerate(zip(places, frame[AFTER_HEADER], strict=True)):
        if kept and (
            place < places[kept[-1]]
            or (after_header and place == places[kept[0]] == places[kept[-1]])
        ):
            if place <= places[kept[0]]:
                yield frame.iloc[kept]
                kept = []
            while kept and places[kept[-1]] >= place:
                kept.pop()
        kept.append(at)
    yield frame.iloc[kept]


def to_rows(run: pd.DataFrame) -> tuple[list[Row], Axis]:
    run = without_final_validation(run.drop(columns=AFTER_HEADER))
    # The rows that mark out the history: validations, or else train values
    marked = run[
        next(
            (key for key in LOSSES[::-1] if key in run and run[key].notna().any()), run.columns[-1]
        )
    ].notna()
    marks = run[marked]
    if "step" in run and "epoch" not in run and (marks["step"].diff()[1:] == 1).all():
        run = run.rename(columns={"step": "epoch"})  # as TensorBoard has a value an epoch
        marks = run[marked]
    has_steps = "step" in run and (marks["step"].diff()[1:] > 0).all()
    fractional = "epoch" in run and (marks["epoch"] % 1 != 0).any()
    by_step = has_steps and ("epoch" not in run or fractional or marks["epoch"].duplicated().any())
    if by_step or fractional:  # each value goes to the first validation from its place on
        key = "step" if by_step else "epoch"
        groups = np.searchsorted(marks[key], run[key])
        run, groups = run[groups < len(marks)], groups[groups < len(marks)]
    else:
        groups = run.get("epoch", run.get("step", run.index)).to_numpy()
    how = {key: "max" if key in COUNTERS else "first" if key == "lr" else "mean" for key in run}
    table = (
        run.groupby(groups).agg(how).dropna(subset=[key for key in LOSSES if key in run], how="all")
    )
    if "epoch" not in table:
        table["epoch"] = 0 if "step" in table else range(len(table))
    axis: Axis = "step" if by_step or ("epoch" not in run and "step" in run) else "epoch"
    table = table if has_steps or axis == "step" else table.drop(columns="step", errors="ignore")
    rows = [
        {k: int(v) if k in COUNTERS and v % 1 == 0 else v for k, v in row.items() if v == v}
        for row in table.to_dict("records")
    ]
    return rows, axis


def without_final_validation(run: pd.DataFrame) -> pd.DataFrame:
    """Lightning logs a `validate` after the fit as one more epoch, a single step after the last."""
    if {"val/loss", *COUNTERS} <= {*run} and len(marks := run[run["val/loss"].notna()]) > 2:
        gaps = marks["step"].diff()
        if gaps.iloc[-1] <= 1 < gaps.iloc[-2]:
            return run.drop(marks.index[-1])
    return run
