"""No command destroys a result, however the day goes wrong."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CRASH, QUIET, assert_same_training, column, make_images, snapshot
from pytorch_lightning import Trainer
from pytorch_lightning.demos.boring_classes import BoringModel

from losslab.callbacks import Checkpoints, History
from losslab.errors import UsageError
from losslab.runs import lock
from losslab.runs.folder import Run


def results_of(run):
    paths = (run.config_file, run.history_file, run.result_file, run.chart, run.best, run.last)
    return [path.read_bytes() for path in paths]


def test_a_report_overwrites_only_an_earlier_report(cli, classifier):
    Path("summary.csv").write_text(log := "epoch,loss,val_loss\n0,2,3\n1,1,2\n")
    assert "its input" in cli("report summary.csv", status=2).err
    assert "not from an earlier report" in cli("report classifier", status=2).err
    assert Path("summary.csv").read_text() == log
    cli("report classifier --out out")
    cli("report classifier --out out")


def test_a_run_without_checkpoints_is_not_trained_again(cli, classifier):
    shutil.rmtree(classifier.last.parent)
    before = snapshot("classifier")
    assert "would overwrite" in cli("resume classifier", status=2).err
    assert snapshot("classifier") == before


@pytest.mark.parametrize(("error", "status"), [(OSError("no disk"), 1), (UsageError("no"), 2)])
def test_a_resume_that_saves_nothing_leaves_a_finished_run_as_it_was(
    cli, classifier, monkeypatch, error, status
):
    def fail(*arguments):
        raise error

    before = results_of(classifier)
    monkeypatch.setattr("losslab.models.Classifier.training_step", fail)
    cli("resume classifier trainer.max_epochs=9", status=status)
    assert results_of(classifier) == before


def test_test_scores_last_as_long_as_the_best_weights_do(cli, classifier):
    before = classifier.result()
    cli("resume classifier test=false")
    assert classifier.result()["metrics"] == before["metrics"]
    cli("resume classifier test=false trainer.max_epochs=6")
    after = classifier.result()
    assert after["best_step"] > before["best_step"] and "test/loss" not in after["metrics"]


def test_a_second_fit_in_a_notebook_sets_the_first_aside():
    def fit(epochs, **more):
        settings = QUIET | {"enable_checkpointing": True, "limit_train_batches": 2}
        callbacks = [History(), Checkpoints()]
        trainer = Trainer(max_epochs=epochs, default_root_dir="r", callbacks=callbacks, **settings)
        trainer.fit(BoringModel(), **more)

    fit(2)
    fit(3, ckpt_path=Run("r").last)
    assert not Path("r/earlier").exists()
    best = Run("r").best.read_bytes()
    fit(1)
    assert Run("r/earlier/1").best.read_bytes() == best != Run("r").best.read_bytes()
    assert (column(Run("r/earlier/1"), "epoch"), column(Run("r"), "epoch")) == ([0, 1, 2], [0])
    fit(4, ckpt_path=Run("r/earlier/1").last)
    assert (column(Run("r/earlier/2"), "epoch"), column(Run("r"), "epoch")) == ([0], [0, 1, 2, 3])


def test_a_resume_needs_the_best_weights_and_keeps_their_test_scores(cli, train, monkeypatch):
    run = train("monitor.mode=max")
    before = run.result()["metrics"]
    monkeypatch.setattr("losslab.training.scoring.Scorer.test", lambda *_: {"test/loss": 99})
    cli("resume run")
    assert run.result()["metrics"] == before
    run.best.unlink()
    assert "best.ckpt is missing" in cli("resume run trainer.max_epochs=4", status=1).err
    assert run.status() == "finished"


def test_a_sweep_resumes_only_on_the_same_rows_in_the_same_order(cli):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    frame.to_csv("t.csv", index=False)
    table = "experiment=table data.file=t.csv data.target=y trainer.max_epochs=1"
    cli(f"train -m {table} seed=1 hydra.sweep.dir=s")
    assert "does not exist" in cli("resume s data.file=typo.csv", status=2).err
    for changed in (frame[::-1], frame.assign(y=-frame["y"])):
        changed.to_csv("t.csv", index=False)
        assert "start a new sweep" in cli("resume s", status=2).err


def test_resume_takes_added_images_but_no_relabelled_one(cli, train):
    root = make_images(Path("images"))
    train("data=image_folder data.root=images")
    shutil.move(make_images(Path("more"), seed=1) / "dark/0.png", root / "dark/new.png")
    cli("resume run")
    shutil.move(root / "dark/1.png", root / "light/moved.png")
    assert "1 of the samples" in cli("resume run", status=2).err


@pytest.mark.parametrize("edited", ["x", "y"])
def test_resume_refuses_an_edited_row(cli, edited):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    frame.to_csv("t.csv", index=False)
    cli("train experiment=table data.file=t.csv data.target=y trainer.max_epochs=1 hydra.run.dir=r")
    frame.loc[7, edited] += 0.01
    frame.to_csv("t.csv", index=False)
    assert "1 of the samples" in cli("resume r", status=2).err


@pytest.mark.parametrize("tail", ["2,21,0.0", "\0\0\0\0"])
def test_half_a_line_at_the_end_of_the_history_is_dropped(cli, train, classifier, tail):
    run = train(CRASH, status=1)
    run.history_file.write_bytes(run.history_file.read_bytes() + tail.encode())
    assert column(run, "epoch") == [0, 1]
    cli("resume run")
    assert_same_training(run, classifier)


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_run_is_running_only_while_its_process_lives(cli, classifier, monkeypatch, has_locks):
    def no_locks(file):
        raise OSError(errno.ENOLCK, "No locks available")

    program = "import sys, pathlib; from losslab.runs import lock\n"
    if not has_locks:
        monkeypatch.setattr(lock, "take_lock", no_locks)
        program += f"def fail(file): raise OSError({errno.ENOLCK}, '')\nlock.take_lock = fail\n"
    program += "with lock.locked(pathlib.Path('classifier')): print(flush=True); input()"
    classifier.save_result(classifier.result() | {"status": "running"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        assert classifier.status() == "running"
        assert "running" in cli("resume classifier", status=2).err
        process.kill()
    assert json.loads(cli("report classifier --json").out)[0]["status"] == "killed"
    cli("resume classifier")
    assert classifier.status() == "finished"


def test_runs_on_a_relabelled_file_are_no_repeats(cli):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    table = "experiment=table data.file=t.csv data.target=y trainer.max_epochs=1"
    for seed, sign in enumerate([1, 1, -1]):
        frame.assign(y=sign * frame["y"]).to_csv("t.csv", index=False)
        cli(f"train {table} seed={seed} hydra.run.dir=runs/{seed}")
    assert [each["data_version"] for each in json.loads(cli("report runs --json").out)] == [*"AAB"]
