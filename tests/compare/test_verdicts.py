"""Tests of what `losslab report` pools, decides and prints, on run folders that are made by hand."""

import csv
import json
from pathlib import Path

import pytest
from scipy import stats

from losslab.compare.foreign.rows import read_records
from losslab.compare.formats import as_latex, as_markdown, as_text
from losslab.compare.more_seeds import seed_commands
from losslab.compare.ranking import rankings_of
from losslab.compare.records import read_run
from losslab.data.info import DataInfo
from losslab.runs.folder import Run


def make(loss, seed=0, code=None, fingerprint="f", result=None, commit=None, data=None, **model):
    run = Run(f"runs/{len(list(Path().glob('runs/*')))}")
    run.path.mkdir(parents=True)
    config = {"seed": seed, "paths": {}, "trainer": {}, "monitor": {"metric": "val/loss"}}
    run.save_config(config | {"model": model, "data": {"file": "/a.csv"} | (data or {})})
    run.save_data_info(DataInfo(fingerprint=fingerprint))
    run.save_history([{"epoch": 0, "step": 1, "val/loss": loss, "val/f1": loss / 10}])
    provenance = {"command": "losslab train seed=3", "code": code or [], "git_commit": commit}
    run.save_result(
        {"status": "finished", "metrics": {}, "provenance": provenance} | (result or {})
    )
    return read_run(str(run.path))


def summary():
    return list(csv.DictReader(Path("summary.csv").read_text().splitlines()))


def test_each_row_has_its_difference_interval_and_verdict(cli):
    losses = {1: [1.0, 1.2, 1.1], 2: [1.3, 1.0, 1.2], 3: [3.0, 3.3, 3.1]}
    for depth in losses:
        for seed, loss in enumerate(losses[depth]):
            make(loss, seed, depth=depth)
    assert "cannot be told apart" in cli("report runs").out
    rows = summary()
    assert [row["verdict"] for row in rows] == ["best", "unclear", "worse"]
    limits = stats.ttest_rel(losses[3], losses[1]).confidence_interval(1 - 0.05 / 3)
    found = [float(rows[2][key]) for key in ("difference", "ci_low", "ci_high")]
    assert found == pytest.approx([6.1 / 3, *limits])
    assert Path("comparison.pdf").read_bytes().startswith(b"%PDF")

    assert "--mode" in cli("report runs --metric val/f1", status=2).err
    assert "val/f1" in cli("report runs --metric val/typo", status=2).err
    entry = json.loads(cli("report runs --json --metric val/f1 --mode max").out)[0]
    assert (entry["settings"]["model.depth"], entry["metrics"]["val/f1"]) == (1, 0.1)
    assert (entry["rank"], entry["verdict"]) == (3, "worse") and entry["ci_high"] < 0


def test_only_runs_with_the_same_code_and_data_are_repeats():
    records = [
        make(1, 0, [{"own.py": "a"}]),
        make(1, 1, [{"own.py": "a", "more.py": "x"}]),
        make(2, 2, [{"own.py": "b"}]),
        make(3, 3, [{"own.py": "a"}, {"own.py": "b"}]),
        make(4, 4, [{"own.py": "a"}], fingerprint="g"),
        make(5, 5, commit="1"),
        make(6, 6, commit="2"),
    ]
    [ranking] = rankings_of(records)
    found = [f"{each.code}{each.data}{len(each.records)}" for each in ranking.groups]
    assert found == ["AA2", "BA1", "CA1", "AB1", "DA1", "EA1"]
    assert "Code B differs from A in own.py" in as_text(ranking)


def test_the_same_seed_counts_once_and_gives_no_verdict():
    [ranking] = rankings_of([make(2, depth=1), make(1, depth=1), make(3, depth=2)])
    assert ranking.groups[0].metrics["val/loss"] == (2, None)
    assert [each.verdict for each in ranking.comparisons] == [None, None]
    assert "losslab train -m seed=0,1,2,3,4" in as_text(ranking)


def test_each_task_has_its_own_table(cli):
    make(1, data={"batch_size": 8})
    make(2, data={"batch_size": 16, "train_size": 100})
    make(3, data={"target": "other"})
    make(4, data={"file": "/b.csv"}, fingerprint="g")
    assert cli("report runs").out.count("Ranked by") == 3
    assert [row["task"] + row["rank"] for row in summary()] == ["11", "12", "21", "31"]


def test_scores_that_were_measured_again_replace_the_historys():
    metrics = {"val/loss": 7.0, "test/loss": 8.0}
    [ranking] = rankings_of([make(1, result={"revalidated": True, "metrics": metrics})])
    assert ranking.groups[0].metrics == {name: (value, None) for name, value in metrics.items()}


def test_an_unused_setting_does_not_tell_runs_apart():
    records = [make(1, data={"folds": 2, "fold": n, "val_size": n + 5}) for n in (0, 1)]
    assert len(rankings_of(records)[0].groups) == 1


def test_a_wide_table_fits_and_loses_no_setting():
    records = [
        make(n + seed / 7, seed, **{f"setting_{key}": n + 0.123456 for key in range(20)})
        for n in range(3)
        for seed in range(3)
    ]
    text = as_text(rankings_of(records)[0])
    assert max(map(len, text.splitlines())) <= 100
    assert all(f"setting_{key}" in text for key in range(20))


def test_a_users_text_stays_text():
    [ranking] = rankings_of([make(1, tag="a|<b>_%\\input{x}\n\x1b"), make(2, tag="plain")])
    assert r"a|<b>_%\input{x}\n\x1b" in as_text(ranking)
    assert r"a\|\<b\>\_%\\input{x}\\n\\x1b" in as_markdown(ranking)
    assert r"a\textbar{}\textless{}b\textgreater{}\_\%\textbackslash{}input\{x\}" in as_latex(
        ranking
    )


def test_a_users_pdf_is_not_overwritten(cli):
    make(1)
    Path("comparison.pdf").write_text("mine")
    assert "comparison.pdf" in cli("report runs", status=2).err
    Path("summary.csv").write_text("rank,n,source\n")
    assert "comparison.pdf" in cli("report runs", status=2).err


def test_commands_are_merged_only_if_they_form_a_grid():
    commands = [f"x train a={a} b={b} hydra.run.dir=r" for a in (1, 2) for b in (3, 4)]
    assert seed_commands(commands) == ["x train -m a=1,2 b=3,4 seed=0,1,2,3,4"]
    assert len(seed_commands(commands[:3])) == 3


@pytest.mark.parametrize(
    "text",
    [
        "epoch,train_loss,valid_loss,accuracy\n0,2,2,0.005\n1,1,1,0.75\n",
        "epoch,loss,val_loss,val_acc\n0,2,2,0.5\n1,1,1,75\n",
    ],
    ids=["fastai", "percent"],
)
def test_a_logs_validation_accuracy_is_a_fraction(text):
    Path("h.csv").write_text(text)
    [record] = read_records("h", [Path("h.csv")])
    assert [row["val/acc"] for row in record.rows] == [0.005, 0.75]
    assert "train/acc" not in record.rows[0] and record.remarks
