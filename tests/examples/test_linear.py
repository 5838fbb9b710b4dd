from pathlib import Path

import numpy as np
import pytest
from helpers import RELEASES, assert_a_released_run_opens


def grid(run):
    return np.genfromtxt(run.path / "loss_grid.csv", delimiter=",", names=True)


def test_the_line_ends_at_two_on_the_closed_forms_curve(train):
    run = train("experiment=linear")
    table = grid(run)
    assert run.history()[-1]["w"] == pytest.approx(2, abs=1e-5)
    assert table.dtype.names == ("w", "loss")
    assert table["w"].tolist() == [step / 10 for step in range(41)]
    assert table["loss"] == pytest.approx(14 / 3 * (table["w"] - 2) ** 2)


def test_the_surface_is_the_closed_form(train):
    table = grid(train("experiment=linear_bias trainer.max_epochs=5"))
    w, b = table["w"], table["b"]
    assert (len(table), w.min(), w.max(), b.min(), b.max()) == (1600, 0, 3.9, -2, 1.9)
    assert table["loss"] == pytest.approx(14 / 3 * (w - 2) ** 2 + 4 * (w - 2) * b + b**2)


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_run_opens(cli, version):
    Path("x.csv").write_text("x\n1\n")
    assert_a_released_run_opens(cli, version, "experiment=linear_bias", "x.csv")
