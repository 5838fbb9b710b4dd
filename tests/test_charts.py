import math

import pytest
import pytorch_lightning as pl
from helpers import column
from toy import PlainData, PlainModule

from losslab.callbacks import Checkpoints, History, LossChart, StepDecay
from losslab.plots.curves import loss_figure
from losslab.plots.style import save_figure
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


def test_accuracy_and_a_changing_rate_get_panels():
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
