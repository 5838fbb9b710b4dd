"""Sweeps that are resumed, searches, and what the loggers get of them."""

import csv
import shlex
from pathlib import Path

import pytest
from helpers import TOY, column, events, scalars, snapshot
from PIL import Image
from tensorboard.plugins.hparams.api_pb2 import STATUS_FAILURE, STATUS_SUCCESS
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from losslab.compare.summary import Record, rank
from losslab.runs.folder import Run

STOP = "+callbacks.stop._target_=toy.Stop"
GRID = f"train -m {TOY} {STOP} optimizer.lr=0.01,0.001 seed=0,1"
SEARCH = f"train {TOY} {STOP} search=optuna hydra.sweeper.n_trials=7 trainer.max_epochs=4"


def jobs(folder):
    return [Run(path.parent) for path in sorted(Path(folder).glob("*/result.json"))]


def summary(folder):
    return list(
        csv.reader(Path(folder, "summary.csv").read_text().replace(folder, "").splitlines())
    )


def stop_at(*epochs):
    """toy.Stop ends the process at these epochs' starts, counted over all jobs."""
    Path("stops").write_text("".join(".!"[n in epochs] for n in range(max(epochs) + 1)))


def test_a_resumed_sweep_reports_what_an_unbroken_one_does(cli, monkeypatch):
    cli(f"{GRID} hydra.sweep.dir=whole")
    stop_at(4)
    assert "resume" in cli(f"{GRID} hydra.sweep.dir=first", status=143).err
    assert [run.result()["status"] for run in jobs("first")] == ["finished", "interrupted"]
    moved = Path("first").rename("it's moved, too")
    finished = snapshot(moved / "0")
    assert "cannot change" in cli(f"resume {shlex.quote(str(moved))} seed=3", status=2).err
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(moved)
        cli("resume .")
    assert snapshot(moved / "0") == finished
    assert summary(str(moved)) == summary("whole")
    for run, whole in zip(jobs(moved), jobs("whole"), strict=True):
        assert run.history() == whole.history() and scalars(run) == scalars(whole)
    assert jobs(moved)[1].log.read_text().count("epoch 0 ") == 1
    assert jobs(moved)[1].event_folder().name == "optimizer.lr=0.01,seed=1"
    assert "already holds runs" in cli(f"{GRID} hydra.sweep.dir=whole", status=2).err


def test_a_search_prunes_resumes_and_ends_with_a_command(cli):
    pytest.importorskip("optuna")
    out = cli(f"{SEARCH} model.width=2,4 hydra.sweep.dir=whole").out
    runs = jobs("whole")
    statuses = [run.result()["status"] for run in runs]
    assert set(statuses) == {"finished", "pruned"}
    assert len({run.config()["optimizer"]["lr"] for run in runs}) == 7
    # After two validations, a trial goes on only if it is in the better half so far.
    early = [min(column(run, "val/loss")[:2]) for run in runs]
    for n, run in enumerate(runs):
        goes_on = early[n] <= sorted(early[: n + 1])[max(0, (n + 1) // 2 - 1)]
        assert len(run.history()) == (4 if goes_on else 2)
    Image.open("whole/search.png").load()

    best = min(runs, key=lambda run: run.result()["metrics"]["val/loss"])
    cli(out.splitlines()[-1].removeprefix("losslab") + " hydra.run.dir=pasted")
    assert Run("pasted").history() == best.history()

    stop_at(2, 7, 12)
    cli(f"{SEARCH} model.width=2,4 hydra.sweep.dir=cut", status=143)
    cli("resume cut", status=143)
    cli("resume cut", status=143)
    cli("resume cut")
    assert summary("cut") == summary("whole")
    cli("resume cut hydra.sweeper.n_trials=8")
    assert len({run.config()["optimizer"]["lr"] for run in jobs("cut")}) == 8


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("monitor.metric=train/loss", "validation only"),
        ("optimizer.lr=0.1", "nothing is left to search"),
        ("'optimizer.lr=tag(log,interval(0,1))'", "above 0"),
        ("hydra.sweeper.direction=maximize", "follows the monitor"),
        ("hydra.sweeper.pruner.reduction_factor=1", "hydra.sweeper.pruner"),
    ],
)
def test_a_bad_search_is_refused(cli, overrides, cause):
    pytest.importorskip("optuna")
    assert cause in cli(f"{SEARCH} {overrides}", status=2).err


def test_a_search_of_a_module_with_its_own_optimizer_drops_the_files_keys(cli):
    pytest.importorskip("optuna")
    line = f"{SEARCH} experiment=plain -m model.lr=0.1,0.2 hydra.sweeper.n_trials=2"
    assert "params=null" in cli(line, status=2).err
    assert "model.lr=" in cli(f"{line} hydra.sweeper.params=null").out.splitlines()[-1]


def test_folds_are_scored_at_the_best_point_of_their_mean_curve():
    def scored(key):
        curves = [[0.1, 0.2, 0.5, 0.0], [0.5, 0.2, 0.1]]
        records = [
            Record(
                str(n),
                [{"epoch": e, "val/loss": v} for e, v in enumerate(curve)],
                settings={key: n},
            )
            for n, curve in enumerate(curves)
        ]
        [group] = rank(records)
        return group.metrics["val/loss"][0], [row["epoch"] for row in group.best_rows]

    assert scored("data.fold") == (0.2, [1, 1])
    assert scored("seed") == (0.05, [3, 2])


def test_another_logger_gets_each_row_once(train):
    run = train("+logger.csv._target_=pytorch_lightning.loggers.CSVLogger")
    [path] = run.path.rglob("metrics.csv")
    logged = list(csv.DictReader(path.read_text().splitlines()))
    for name in ("train/loss", "val/acc", "lr"):
        assert [float(row[name]) for row in logged if row[name]] == column(run, name)


def test_tensorboard_opens_on_the_losses_and_knows_a_failure(train):
    def status(run):
        [end] = events(run).PluginTagToContent("hparams").keys() - {"_hparams_/session_start_info"}
        content = events(run).PluginTagToContent("hparams")[end]
        return HParamsPluginData.FromString(content).session_end_info.status

    run = train()
    found = scalars(run)
    assert [found[tag] for tag in sorted(found)[:2]] == [found["train/loss"], found["val/loss"]]
    assert status(run) == STATUS_SUCCESS
    failed = train("model._target_=toy.NanGradient", status=1, folder="failed")
    assert status(failed) == STATUS_FAILURE
