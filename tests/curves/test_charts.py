"""Tests of what loss.png shows."""

import math

import pytest
import pytorch_lightning as pl
from helpers import column
from toy import PlainData, PlainModule

from losslab.callbacks import Checkpoints, History, LossChart, StepDecay
from losslab.curves.chart import loss_figure
from losslab.curves.history import Monitor, axis_of
from losslab.curves.style import literal, save_figure
from losslab.runs.folder import Run


def history(losses, **more):
    return [
        {"epoch": epoch, "lr": 0.1, "train/loss": loss, "val/loss": loss + 0.01}
        | {name: values[epoch] for name, values in more.items()}
        for epoch, loss in enumerate(losses)
    ]


def test_the_chart_has_both_curves_and_marks_the_best_epoch():
    [axes] = loss_figure(history([3, 1, 2]), "title").axes
    train, val, best = axes.lines
    assert list(train.get_ydata()) == [3, 1, 2] and list(val.get_ydata()) == [3.01, 1.01, 2.01]
    assert train.get_linestyle() != val.get_linestyle()
    assert best.get_xdata()[0] == 1


@pytest.mark.parametrize(
    ("losses", "scale"), [([3, 1], "linear"), ([3, 0.01], "log"), ([300, 1, -1], "linear")]
)
def test_a_wide_positive_range_gets_a_log_axis(losses, scale):
    assert loss_figure(history(losses), "").axes[0].get_yscale() == scale


def test_accuracy_and_a_changing_learning_rate_get_panels():
    figure = loss_figure(history([2, 1], **{"val/acc": [0.5, 0.6], "lr": [0.1, 0.05]}), "")
    assert [axes.get_ylabel() for axes in figure.axes] == ["loss", "accuracy", "learning rate"]


def test_one_epoch_is_shown_by_step():
    [axes] = loss_figure(history([2]), "", steps=[(1, 3.0), (2, 2.0), (3, 1.0)]).axes
    assert axes.get_xlabel() == "step" and list(axes.lines[0].get_ydata()) == [3, 2, 1]


@pytest.mark.parametrize(
    "losses", [[], [math.nan], [1, math.inf], [1, 1e308], [0, 0], [1, 1e-30, 0]]
)
def test_any_history_and_title_can_be_drawn(losses, tmp_path):
    save_figure(loss_figure(history(losses), r"$\nonsense$ 猫"), tmp_path / "loss.png")
    assert (tmp_path / "loss.png").stat().st_size > 1000


@pytest.mark.parametrize("checkpoints", [[], [Checkpoints()]])
def test_the_callbacks_work_with_a_bare_trainer(checkpoints):
    trainer = pl.Trainer(
        max_epochs=3,
        default_root_dir="notebook",
        enable_checkpointing=bool(checkpoints),
        callbacks=[History(), LossChart(), StepDecay(every=2), *checkpoints],
    )
    trainer.fit(PlainModule(), PlainData())
    run = Run("notebook")
    assert column(run, "lr") == [0.1, 0.05, 0.05] and column(run, "logged_last") == [0, 1, 2]
    assert run.chart.exists() and run.best.exists() == bool(checkpoints)


def labels(axes):
    return [line.get_label() for line in axes.lines if not line.get_label().startswith("best")]


def test_a_history_by_steps_is_drawn_by_steps():
    rows = [row | {"epoch": 0, "step": 50 * (row["epoch"] + 1)} for row in history([3, 1, 2])]
    [axes] = loss_figure(rows, "", axis=axis_of(rows)).axes
    assert axes.get_xlabel() == "step" and list(axes.lines[0].get_xdata()) == [50, 100, 150]


def test_a_gans_losses_and_every_validation_loader_are_drawn():
    gan = [{"epoch": e, "g_loss": 1.0 + e, "d_loss": 0.5, "other": 2.0} for e in range(2)]
    assert labels(loss_figure(gan, "").axes[0]) == ["g_loss", "d_loss"]
    loaders = {"val_loss/dataloader_idx_0": [2.01, 1.01], "val_loss/dataloader_idx_1": [4, 3]}
    figure = loss_figure(history([2, 1], **loaders, **{"val/kl_loss": [1, 1]}), "")
    assert labels(figure.axes[0]) == ["val_loss/dataloader_idx_1", "train", "validation"]


def test_the_monitored_metric_and_each_groups_learning_rate_are_drawn():
    rows = history([2, 1], **{"val/f1": [0.5, 0.6], "lr/group1": [0.01, 0.01]})
    _, monitored, lr_panel = loss_figure(rows, "", Monitor("val/f1", "max")).axes
    assert monitored.get_ylabel() == "val/f1" and labels(lr_panel) == ["group 0", "group 1"]


def test_a_name_in_a_script_that_no_font_has_is_spelt_in_latin_letters(monkeypatch):
    monkeypatch.setattr("losslab.curves.style.find_font", lambda character: character != "猫")
    assert literal("кот 猫") == "кот Mao"
