"""The default split keeps apart whatever would let a model score well on noise."""

import numpy as np
import pandas as pd
import pytest

from losslab.errors import Failure
from losslab.tables.data import TableData


def noise(rows, columns=5, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=random.normal(size=rows))


def data_of(frame, **settings):
    frame.to_csv("t.csv", index=False)
    return TableData("t.csv", "y", **settings)


def walk(rows=600):
    days = pd.date_range("2020-01-01", periods=rows // 2).repeat(2)
    return noise(rows).assign(day=days, y=noise(rows)["y"].cumsum()).sample(frac=1, random_state=0)


def assert_apart(data, keys):
    sides = [set(np.asarray(keys)[rows]) for rows in data.splits.values()]
    assert all(sides) and sum(map(len, sides)) == len(set.union(*sides))


@pytest.mark.parametrize(
    ("name", "form"), [("patient_id", "{}"), ("Subject", "s {}"), ("case", "P{}")]
)
def test_rows_that_repeat_an_identifier_stay_together(name, form):
    frame = noise(400).assign(**{name: [form.format(n // 8) for n in range(400)]})
    assert_apart(data := data_of(frame), frame[name])
    assert name not in data.columns and name in data_of(frame, keep=name).columns


def test_of_two_repeating_identifiers_the_user_chooses():
    frame = noise(400).assign(user_id=np.arange(400) // 8, item_id=np.arange(400) % 37)
    with pytest.raises(Failure, match=r"data\.group"):
        _ = data_of(frame).splits
    assert_apart(data_of(frame, group="item_id"), frame["item_id"])


def test_copies_stay_together_also_among_few_values_and_after_rounding():
    answers = (noise(250, 10) > 0).astype(int)
    assert_apart(data_of(pd.concat([answers] * 6)), np.tile(np.arange(250), 6))
    assert_apart(data_of(pd.concat([noise(100), noise(100).round(6)])), np.tile(np.arange(100), 2))


def test_a_table_with_too_few_different_rows_says_so():
    data = data_of((noise(400, 2) > 0).astype(int))
    assert len(data.splits["test"]) == 40 and "Too few rows differ" in data.describe_splits()[-1]


@pytest.mark.parametrize("folds", [{}, {"folds": 3, "fold": 0}, {"folds": 3, "fold": 2}])
def test_a_drifting_target_is_split_by_time(folds):
    train, val, test = (
        walk()["day"].iloc[rows] for rows in data_of(walk(), **folds).splits.values()
    )
    assert train.max() < val.min() and val.max() < test.min() and len(test) == 60
    assert len(train) == pytest.approx(135 * (folds["fold"] + 1) if folds else 480, abs=2)


def test_a_date_that_says_nothing_leaves_the_split_random():
    for seed in range(20):
        frame = walk().assign(y=noise(600, seed=seed)["y"].to_numpy() > 0).sort_values("y")
        assert data_of(frame).time_column is None
    assert data_of(walk(), time=False).time_column is None


def test_time_and_an_identifier_that_spans_it_need_a_choice():
    with pytest.raises(Failure, match=r"data\.time=false"):
        _ = data_of(walk().assign(shop_id=np.arange(600) % 20)).splits


@pytest.mark.parametrize(
    ("target", "named"),
    [
        (lambda frame: frame["x0"] + frame["x3"], ["x0", "x3"]),
        (lambda frame: np.exp(3 * frame["x1"]), ["x1"]),
        (lambda frame: frame["x2"] > 0.5, ["x2"]),
        (lambda frame: frame["x0"] + 0.2 * frame["y"], []),
        (lambda frame: frame["y"] > 2, []),
    ],
)
def test_columns_that_give_the_target_away_are_named(target, named):
    assert data_of(noise(400).assign(y=target)).giveaways() == named


@pytest.mark.parametrize("labels", [["a", "b"] * 20, np.arange(40) * 0.37])
def test_a_column_that_fixes_the_target_is_asked_about_under_any_name(labels):
    frame = noise(600).assign(mouse=np.arange(600) // 15, y=np.repeat(labels, 15))
    with pytest.raises(Failure, match='group="mouse"'):
        _ = data_of(frame).splits
    assert_apart(data_of(frame, group="mouse"), frame["mouse"])
    assert "mouse" in data_of(frame, keep="mouse").columns


@pytest.mark.parametrize(
    "written",
    [
        lambda day: {"date": day.dt.strftime("%Y%m%d")},
        lambda day: {"timestamp": (day - pd.Timestamp(0)).dt.total_seconds().astype(int)},
        lambda day: {"year": day.dt.year, "month": day.dt.month, "day": day.dt.day},
    ],
)
def test_a_date_that_is_written_as_numbers_splits_by_time_too(written):
    frame = walk()
    days = frame.pop("day")
    splits = data_of(frame.assign(**written(days))).splits
    assert days.iloc[splits["train"]].max() < days.iloc[splits["test"]].min()
