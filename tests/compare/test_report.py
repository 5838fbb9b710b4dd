"""Tests of `losslab report`, on our own runs and on other programs' logs."""

import csv
import json
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TOY, snapshot
from torch.utils.tensorboard import SummaryWriter

from losslab.compare.foreign.rows import read_records
from losslab.errors import Failure
from losslab.runs.folder import Run

EXPECTED = [
    {"epoch": 0, "train/loss": 1.5, "val/loss": 1.25},
    {"epoch": 1, "train/loss": 0.5, "val/loss": 0.75},
]
FILES = {
    "keras": "epoch,loss,val_loss\n0,1.5,1.25\n1,0.5,0.75\n",
    "long form": "epoch,Split,loss\n0,train,2\n0,train,1\n0,val,1.25\n1,train,0.5\n1,val,0.75\n",
    "names and values": "step,tag,value\n0,Loss/train,1.5\n0,Loss/val,1.25\n"
    "1,Loss/train,0.5\n1,Loss/val,0.75\n",
    "parts of a loss": "epoch,train/a_loss,train/b_loss,val/a_loss,val/b_loss\n"
    "0,1,0.5,1,0.25\n1,0.25,0.25,0.5,0.25\n",
    "resumed": "epoch,loss,val_loss\n0,1.5,1.25\n1,9,9\n2,9,9\n1,0.5,0.75\n",
    "hugging face": "loss,epoch,step,eval_loss,train_loss\n1.5,0,9,,\n,0,9,1.25,\n"
    "0.5,1,18,,\n,1,18,0.75,\n,1,18,,1\n",
    "w&b": "Step,a - loss,a - loss__MIN,a - val_loss\n0,1.5,9,1.25\n1,0.5,9,0.75\n",
    "no epoch": "loss,val_loss\n1.5,1.25\n0.5,0.75\n",
    "lightning": "epoch,step,train_loss,val_loss,test_loss\n0,4,2,,\n0,9,1,,\n0,9,,1.25,\n"
    "1,19,0.5,,\n1,19,,0.75,\n2,20,,,0.1\n",
    "lightning by step and epoch": "epoch,step,train/loss_step,train/loss_epoch,val/loss\n"
    "0,4,9,,\n0,9,,,1.25\n0,9,,1.5,\n1,19,,,0.75\n1,19,,0.5,\n",
    "european": "\ufeffMy run, loss;;\r\n;;\r\nEpoch;Loss;Val Loss\r\n"
    "0;1,500;1,25\r\n\r\n1;0,5;0,75\r\n",
    "tabs, sorted, with a total": "epoch\tLOSS\tval_loss\n1\t0.5\t0.75\n0\t1.5\t1.25\n"
    "Total\t2\t2\n",
}


def read_history(*paths):
    [record] = read_records("h", list(paths))
    return [{name: value for name, value in row.items() if name != "step"} for row in record.rows]


@pytest.mark.parametrize("name", FILES)
def test_a_history_reads_the_same_however_it_was_saved(name):
    Path("h.csv").write_text(FILES[name])
    assert read_history(Path("h.csv")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("epoch;loss\n0;1,234\n", "decimals or thousands"),
        ("epoch,loss\n0,high\n", "line 2"),
        ("epoch,loss\n0,1,5\n", "more cells"),
        ("epoch,a,b\n0,1,2\n", "--train-column"),
        ("epoch,loss,other_loss\n0,1,2\n", "--val-column"),
        ("epoch,loss\n", "no rows"),
    ],
)
def test_an_unclear_history_is_refused_with_the_cause(text, named):
    Path("h.csv").write_text(text)
    with pytest.raises(Failure, match=named):
        read_history(Path("h.csv"))


@pytest.mark.parametrize(
    "text", [None, '{"a": 1}', "[[1, 0, null]]"], ids=["missing", "no list", "no number"]
)
def test_a_bad_json_file_is_named_and_the_others_are_still_reported(cli, text):
    Path("h.csv").write_text(FILES["keras"])
    if text:
        Path("run-a-tag-loss.json").write_text(text)
    output = cli("report --json h.csv run-a-tag-loss.json", status=1)
    assert [each["source"] for each in json.loads(output.out)] == ["h.csv"]
    assert "run-a-tag-loss.json" in output.err


def test_json_files_event_files_and_downloads_read_the_same():
    lists = {"loss": [1.5, 0.5], "val_loss": [1.25, 0.75]}
    Path("keras.json").write_text(json.dumps(lists))
    records = [
        {"epoch": e, "loss": lists["loss"][e], "eval_loss": lists["val_loss"][e]} for e in (0, 1)
    ]
    Path("state.json").write_text(json.dumps({"log_history": records}))
    for stage, values in zip(("train", "validation"), lists.values(), strict=True):
        Path(f"run-{stage}-tag-epoch_loss.csv").write_text(
            f"Wall time,Step,Value\n1,0,{values[0]}\n2,1,{values[1]}"
        )
        with SummaryWriter(f"events/{stage}") as writer:
            for epoch, value in enumerate(values):
                writer.add_scalar("epoch_loss", value, epoch, new_style=stage == "train")
    for paths in (["keras.json"], ["state.json"], ["events"], Path().glob("run-*")):
        assert read_history(*map(Path, paths)) == EXPECTED


def test_appended_runs_are_each_a_run_and_steps_count_as_steps(cli):
    run = "".join(
        f"{(n + 1) / 4},{100 * n + 100},{1 / (n + 1)},{abs(n - 2) + 1}\n" for n in range(6)
    )
    Path("h.csv").write_text(f"epoch,step,train_loss,Valid MSE\n{run}{run}")
    entries = json.loads(cli("report h.csv --json").out)
    assert [(each["validations"], each["best_step"]) for each in entries] == [(6, 300)] * 2
    assert (
        "at step 300" in entries[0]["findings"][0]["evidence"] and "Valid MSE" in entries[0]["note"]
    )


def test_runs_that_a_column_tells_apart_and_lists_of_unequal_length(cli):
    Path("h.csv").write_text(
        "fold,epoch,loss,val_loss\na,0,1,1\nb,0,3,3\na,1,.5,.6\nb,1,2,tensor(2.)\n"
    )
    assert [each["best_val_loss"] for each in json.loads(cli("report h.csv --json").out)] == [
        0.6,
        2,
    ]
    Path("h.json").write_text(
        json.dumps({"train": {"loss": [2, 1, 0.75, 0.25]}, "val": {"loss": [1.25, 0.75]}})
    )
    assert read_history(Path("h.json")) == [row | {"epoch": 0} for row in EXPECTED]


def test_real_logs_give_their_validations_and_findings(cli, real_data):
    folder = real_data("histories")
    for expected in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        entry = json.loads(cli(f"report --json {folder / expected['file']}").out)[-1]
        kinds, finding = [each["kind"] for each in entry["findings"]], expected["finding"]
        if expected["validations"]:
            assert entry["validations"] == int(expected["validations"]), expected
        if expected["best_val_loss"]:
            assert entry["best_val_loss"] == pytest.approx(
                float(expected["best_val_loss"]), rel=1e-5
            )
        assert kinds == ([] if finding == "healthy" else [finding]) or not finding, expected
        assert "not oscillating" not in expected["note"] or "oscillating" not in kinds


def test_json_writes_no_file_and_options_name_the_columns(cli, classifier):
    Path("h.csv").write_text("a,b\n" + "".join(f"{1 / (e + 1)},{abs(e - 3)}\n" for e in range(12)))
    before = snapshot(".")
    output = cli("report ./h.csv classifier/ --json --train-column a --val-column b").out
    file, run = json.loads(output)
    assert (file["source"], file["best_epoch"]) == ("./h.csv", 3)
    assert [finding["kind"] for finding in file["findings"]] == ["overfitting"]
    assert (run["source"], run["best_epoch"]) == ("classifier/", classifier.result()["best_epoch"])
    assert snapshot(".") == before


@pytest.mark.parametrize("source", ["h.json", "h.jsonl", "long.csv", "events"])
def test_named_columns_are_read_from_every_kind_of_log(source):
    lists = {"fit": [1.5, 0.5], "Held Out": [1.25, 0.75]}
    points = [(epoch, name, lists[name][epoch]) for epoch in (0, 1) for name in lists]
    Path("h.json").write_text(json.dumps(lists))
    Path("h.jsonl").write_text("\n".join(json.dumps({"epoch": e, n: v}) for e, n, v in points))
    Path("long.csv").write_text(
        "epoch,tag,value\n" + "\n".join(f"{e},{n},{v}" for e, n, v in points)
    )
    with SummaryWriter("events") as writer:
        for epoch, name, value in points:
            writer.add_scalar(name, value, epoch)
    [record] = read_records(source, [Path(source)], "fit", "held_out")
    assert record.rows == EXPECTED


def summary(folder):
    return list(csv.DictReader(Path(folder, "summary.csv").read_text().splitlines()))


def test_a_sweep_ends_in_a_ranking_with_seeds_grouped(cli):
    cli(f"train -m {TOY} optimizer.lr=0.0001,0.02 seed=0,1 hydra.sweep.dir=sweep")
    best, worst = summary("sweep")
    losses = [Run(f"sweep/{job}").result()["metrics"]["val/loss"] for job in (2, 3)]
    assert list(best)[:3] == ["rank", "optimizer.lr", "n"]
    assert (best["optimizer.lr"], best["n"], worst["optimizer.lr"]) == ("0.02", "2", "0.0001")
    assert float(best["val/loss"]) == pytest.approx(statistics.mean(losses))
    assert float(best["val/loss_std"]) == pytest.approx(statistics.stdev(losses))
    assert Path("sweep/comparison.png").exists()
    assert "already holds" in cli(f"train -m {TOY} seed=5 hydra.sweep.dir=sweep", status=2).err


def test_a_config_groups_choice_is_shown_in_place_of_its_settings(cli):
    cli(f"train -m {TOY} debug=one_batch scheduler=none,plateau hydra.sweep.dir=sweep")
    rows = summary("sweep")
    assert list(rows[0])[:3] == ["rank", "scheduler", "n"]
    assert {row["scheduler"] for row in rows} == {"none", "plateau"}


def test_failed_jobs_are_listed_and_the_others_finish(cli):
    output = cli(f"train -m {TOY} data.batch_size=0,8 hydra.sweep.dir=sweep", status=1)
    assert [row["status"] for row in summary("sweep")] == ["finished", "failed"]
    assert "sweep/0" in output.err.splitlines()[-1]


def test_optuna_searches_the_best_epochs_value(cli):
    pytest.importorskip("optuna")
    search = "search=optuna hydra.sweeper.n_trials=3 monitor.metric=val/acc"
    out = cli(f"train {TOY} {search} hydra.sweep.dir=sweep").out
    best = max(Run(f"sweep/{job}").result()["metrics"]["val/acc"] for job in range(3))
    assert f"with val/acc {best:.4g}" in out


def test_a_missing_extra_gives_the_install_command(train, monkeypatch):
    monkeypatch.setattr("pytorch_lightning.loggers.wandb._WANDB_AVAILABLE", Missing())
    assert "pip install -e '.[wandb]'" in train("logger=wandb", status=2).output.err


class Missing:
    def __bool__(self):
        return False

    def __str__(self):
        return "Requirement 'wandb' not met"


def test_an_unreadable_run_is_named_and_the_rest_reported(cli, classifier, regressor):
    regressor.history_file.write_text("epoch,step\nx,y\n")
    assert "regressor/history.csv" in cli("report . --out out", status=1).err
    assert [row["source"] for row in summary("out")] == ["./classifier"]


def test_report_imports_no_torch_and_nothing_from_the_config(classifier):
    script = (
        "import sys; from losslab.cli import execute;"
        "assert execute(['report', 'classifier']) == 0;"
        "assert not {'torch', 'pytorch_lightning', 'toy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
