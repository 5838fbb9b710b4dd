import errno
import os
from pathlib import Path

import pytest
import torch
from helpers import CRASH, assert_same_training, column, snapshot, weights

from losslab.runs.folder import Run


@pytest.mark.parametrize(
    "overrides",
    [
        "scheduler=step_decay scheduler.every=2 data.num_workers=2",
        "scheduler=plateau scheduler.patience=1 scheduler.min_delta=9",
        "scheduler=cosine",
        "scheduler=one_cycle trainer.accumulate_grad_batches=2",
        "scheduler=one_cycle trainer.max_steps=31",
        "trainer.check_val_every_n_epoch=3",
        "callbacks=early_stopping callbacks.early_stopping.patience=3 monitor.mode=max",
        "experiment=plain model.dropout=0.2 model.plateau=true",
    ],
)
def test_a_moved_run_resumes_to_the_same_bits(cli, train, overrides):
    reference = train(f"{overrides} trainer.max_epochs=5", folder="reference")
    train(f"{overrides} trainer.max_epochs=5 {CRASH}", status=1).path.rename("moved")
    cli("resume moved")
    assert_same_training(Run("moved"), reference)


def test_a_finished_run_can_be_extended(cli, train, classifier):
    cli("resume classifier trainer.max_epochs=5")
    assert_same_training(classifier, train("trainer.max_epochs=5"))
    assert classifier.config()["trainer"]["max_epochs"] == 5


def test_resuming_a_finished_run_changes_no_result(cli, classifier, trained_once):
    classifier.best.unlink()  # as after a kill between the two checkpoints
    cli("resume classifier")
    assert_same_training(classifier, Run(trained_once / "toy"))


def test_an_early_stopped_run_stays_stopped(cli, train):
    run = train("callbacks=early_stopping callbacks.early_stopping.patience=1 monitor.mode=max")
    cli("resume run")
    assert column(run, "epoch") == [0, 1]
    assert "early stopping" in cli("resume run trainer.max_epochs=9", status=2).err


@pytest.mark.parametrize("scheduler", ["cosine", "one_cycle"])
def test_a_schedule_tied_to_the_length_cannot_be_extended(cli, train, scheduler):
    train(f"scheduler={scheduler}")
    assert "init_from" in cli("resume run trainer.max_epochs=9", status=2).err


@pytest.mark.parametrize(
    "override",
    [
        "optimizer.lr=0.5",
        "scheduler=cosine",
        "seed=1",
        "no.such=1",
        "trainer.max_epochs=1",
        "trainer.max_epochs=x",
        "data.num_workers=-1",
        "test=flase",
    ],
)
def test_other_overrides_are_refused_by_name(cli, classifier, override):
    before = snapshot(classifier.path)
    assert override.partition("=")[0] in cli(f"resume classifier {override}", status=2).err
    assert snapshot(classifier.path) == before


@pytest.mark.parametrize("lost", ["last", "history_file"])
def test_a_run_that_lost_a_file_is_not_started_over(cli, classifier, lost):
    getattr(classifier, lost).unlink()
    before = snapshot(classifier.path)
    assert getattr(classifier, lost).name in cli("resume classifier", status=1).err
    assert snapshot(classifier.path) == before


def test_a_full_disk_fails_loudly_and_keeps_the_checkpoints(cli, classifier, monkeypatch):
    def half_a_save(checkpoint, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = weights(classifier)
    monkeypatch.setattr(torch, "save", half_a_save)
    assert "No space left" in cli("resume classifier trainer.max_epochs=5", status=1).err
    torch.testing.assert_close(weights(classifier), before)
    assert set(classifier.last.parent.iterdir()) == {classifier.best, classifier.last}


def test_a_large_checkpoint_is_written_once(cli, train):
    run = train("model.width=20000 trainer.max_epochs=1")
    assert run.best.samefile(run.last)
    best = run.best.read_bytes()
    Path("kept.ckpt").hardlink_to(run.best)
    cli("resume run trainer.max_epochs=2")
    assert Path("kept.ckpt").read_bytes() == best != run.last.read_bytes()
