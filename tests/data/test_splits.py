"""No sample that a model has trained on is ever scored."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_images, released
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from losslab.data.seen import SeenSamples
from losslab.data.splits import Pool, SplitData, stratified_order
from losslab.runs.folder import Run

IDS = st.lists(st.integers(0, 60), min_size=20, max_size=90)
SEEDS = st.integers(0, 9)
IMAGES = "data=image_folder data.root=images data.num_workers=0 trainer.max_epochs=1"


def split(ids, memory=None, groups=None, **settings):
    data, ids = SplitData(**settings), np.array(ids, dtype=np.uint64)
    data.pool = Pool((ids % 3).astype(int), ids, groups=groups)
    data.seen = memory or SeenSamples()
    return {name: set(ids[part].tolist()) for name, part in data.splits.items()}, data


def seen_by(data, is_own=True):
    return replace(data.seen.merged(data.pool.seen_by(data.splits)), is_own=is_own)


@given(st.integers(20, 90), SEEDS)
def test_without_copies_the_split_is_the_head_of_the_stratified_order(count, seed):
    order, tenth = stratified_order(torch.arange(count) % 3, seed).tolist(), round(count / 10)
    splits = split(range(count), split_seed=seed)[1].splits
    assert [splits[name].tolist() for name in ("test", "val", "train")] == [
        order[:tenth],
        order[tenth : 2 * tenth],
        order[2 * tenth :],
    ]


@given(IDS, SEEDS)
def test_copies_stay_on_one_side_and_none_is_lost(ids, seed):
    found, data = split(ids, split_seed=seed)
    assert sum(map(len, found.values())) == len(set(ids))
    assert sorted(np.concatenate(list(data.splits.values()))) == list(range(len(ids)))


@given(IDS, SEEDS, st.integers(2, 5))
def test_folds_validate_each_group_once(groups, seed, folds):
    groups = np.array(groups, dtype=np.uint64) + np.uint64(1000)
    settings = {"groups": groups, "split_seed": seed, "folds": folds, "test_size": 0}
    parts = [split(range(len(groups)), fold=fold, **settings)[0] for fold in range(folds)]
    assert sorted(each for part in parts for each in part["val"]) == list(range(len(groups)))
    assert all(set(groups[[*p["val"]]]).isdisjoint(groups[[*p["train"]]]) for p in parts)


@given(
    st.integers(20, 60),
    st.integers(0, 40),
    SEEDS,
    st.booleans(),
    st.sampled_from([{}, {"train_size": 9}]),
)
def test_new_samples_join_without_moving_old_ones(count, more, seed, is_own, settings):
    before, data = split(range(count), **settings)
    after, _ = split(range(count + more)[::-1], seen_by(data, is_own), split_seed=seed, **settings)
    assert all(before[name] <= after[name] for name in before)


@given(
    IDS,
    IDS,
    SEEDS,
    st.sampled_from([{"val_size": 0.4}, {"test_size": 0.6}, {"folds": 3, "fold": 1}]),
)
def test_no_other_settings_bring_seen_samples_into_a_score(ids, other_ids, seed, settings):
    before, data = split(ids)
    after, _ = split(other_ids, seen_by(data, is_own=False), split_seed=seed, **settings)
    assert (
        not after["test"] & (before["train"] | before["val"]) and not after["val"] & before["train"]
    )


def scored(cli, line):
    for old in Path().glob("*/predictions*.csv"):
        old.unlink()
    cli(f"evaluate {line}")
    [path] = Path().glob("*/predictions*.csv")
    return {Path(*Path(row["file"]).parts[-2:]).as_posix() for row in csv.DictReader(path.open())}


def add_an_image(name="images/dark/a.png"):
    Image.new("RGB", (9, 9), (1, 2, 3)).save(name)


def test_a_run_and_those_that_start_from_it_keep_its_test_set(cli, train, tmp_path):
    make_images(tmp_path / "images", count=20)
    train(IMAGES)
    test = scored(cli, "run")
    assert len(test) == 4 and scored(cli, "run data.split_seed=1") == test
    add_an_image()
    assert scored(cli, "run") == test
    assert scored(cli, "run data.root=images") == test | {"dark/a.png"}
    cli("resume run trainer.max_epochs=2")
    assert scored(cli, "run data.test_size=1.0") == test
    train(f"{IMAGES} init_from=run data.split_seed=2", folder="second")
    shutil.rmtree("run")
    train(f"{IMAGES} init_from=second data.split_seed=3", folder="third")
    assert scored(cli, "third") == test


def test_where_train_and_test_overlap_the_copies_are_counted_and_left_out(cli, train, tmp_path):
    make_images(tmp_path / "images/train")
    make_images(tmp_path / "images/test", count=2, seed=1)
    for index in range(3):  # in another format, too
        Image.open(f"images/train/dark/{index}.png").save(f"images/test/dark/copy{index}.bmp")
    assert "3 of 7 test samples are left out" in train(IMAGES).output.err
    assert scored(cli, "run") == {f"{name}/{n}.png" for name in ("dark", "light") for n in (0, 1)}


def test_a_class_of_one_sample_and_an_empty_split_are_named(train, tmp_path):
    make_images(tmp_path / "images")
    assert "train split is empty" in train(f"{IMAGES} data.val_size=0.9", status=2).output.err
    Path("images/rare").mkdir()
    add_an_image("images/rare/a.png")
    assert "'rare' is too small" in train(IMAGES, status=2).output.err


def test_data_that_names_no_samples_must_keep_its_split(cli, train):
    train("+data.split_seed=0")
    assert "data.split_seed=1" in cli("evaluate run data.split_seed=1", status=2).err
    assert "data.split_seed=1" in train("+data.split_seed=1 init_from=run", 2, "other").output.err


def test_another_seed_keeps_a_users_own_split_and_still_changes_the_training(cli, train):
    line = "experiment=plain data._target_=toy.SplitByTheRunsSeed model.dropout=0.5"
    test_targets = train(line).result()["metrics"]["test/target"]
    second, other = (train(f"{line} seed={n} init_from=run", folder=f"seed{n}") for n in (1, 2))
    third = train(f"{line} seed=3 init_from=seed1", folder="third")
    for run in (second, other, third):
        assert run.result()["metrics"]["test/target"] == test_targets
    assert json.loads(cli("evaluate third").out)["test/target"] == test_targets
    assert second.history() != other.history()
    assert train(f"{line} seed=1", folder="new").result()["metrics"]["test/target"] != test_targets


def test_evaluate_says_when_it_does_not_reproduce_the_score(cli, classifier, monkeypatch):
    assert "reproduce" not in cli("evaluate classifier").err
    monkeypatch.setattr("toy.ToyClassifier.forward", lambda self, x: 2 * self.net(x))
    assert "does not reproduce the run's test/loss" in cli("evaluate classifier").err


@pytest.mark.slow
def test_a_released_runs_split_is_drawn_again_or_the_score_is_refused(cli, tmp_path):
    make_images(tmp_path / "images", count=20)
    line = "train experiment=mnist data=image_folder data.root=images trainer.max_epochs=1"
    old = "model._target_=toy_of_old.Net data.size=8 data.num_workers=0 hydra.run.dir=old"
    Path("toy_of_old.py").write_text(
        "import torch\nfrom losslab.models import Classifier\nclass Net(Classifier):\n"
        "    def __init__(self, input_shape):\n        super().__init__(input_shape)\n"
        "        self.net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))\n"
    )
    released("0.2.0", f"{line} {old}")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        found = json.loads(cli("evaluate old data.split_seed=1").out)
        assert found["test/loss"] == pytest.approx(Run("old").result()["metrics"]["test/loss"])
        add_an_image()
        assert "no record of its samples" in cli("evaluate old data.root=images", status=2).err
