"""Runs and sweeps that a release has written open in this version. The examples test their own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_a_released_run_opens, column, make_images, released

from losslab.runs.folder import Run

pytestmark = pytest.mark.slow
TABLE = "experiment=table data.file=t.csv scheduler=none model.hidden=[8]"


def write_table():
    random = np.random.default_rng(0)
    size, town = (
        random.normal(1000, 200, 200).round(1),
        random.choice(["Bern", "BERN", "Chur", "unknown"], 200),
    )
    day = pd.Timestamp("2020-01-13") + pd.to_timedelta(random.integers(0, 900, 200), "D")
    columns = {"size": size, "town": town, "day": day.strftime("%d/%m/%y"), "price": size * 3}
    columns["dear"] = np.where(size > 1000, random.choice(["Yes", "YES"], 200), "no")
    pd.DataFrame(columns).to_csv("t.csv", index=False, sep=";", decimal=",")
    Path("new.csv").write_text("size;town;day;price;dear\n1.100;bern;01/02/21;3000;yes\n")


@pytest.mark.parametrize("target", ["price", "dear"])
def test_a_released_table_run_opens(cli, target):
    write_table()
    assert_a_released_run_opens(cli, "0.3.0", f"{TABLE} data.target={target}", "new.csv")


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
def test_a_released_image_folder_run_opens(cli, monkeypatch, version):
    make_images(Path("images"), count=20)
    Path("old_net.py").write_text(
        "import torch\nfrom losslab.models import Classifier\nclass Net(Classifier):\n"
        "    def __init__(self, input_shape):\n        super().__init__(input_shape)\n"
        "        self.net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    data = "data=image_folder data.root=images data.size=8 data.num_workers=0"
    line = f"experiment=mnist {data} model._target_=old_net.Net optimizer=adam"
    assert_a_released_run_opens(cli, version, line, "images/dark/0.png")


def test_a_run_that_a_release_saved_inside_an_epoch_resumes(cli):
    write_table()
    line = f"train {TABLE} data.target=price trainer=cpu trainer.max_epochs=2 checkpoint_minutes=0"
    cut = "+trainer.max_time={microseconds:1}"
    released("0.3.0", f"{line} {cut} hydra.run.dir=old", f"{line} hydra.run.dir=whole")
    assert Run("old").result()["status"] == "interrupted"
    cli("resume old trainer.max_time=null")
    for name in ("train/loss", "train/rmse", "val/loss"):
        assert column(Run("old"), name) == pytest.approx(column(Run("whole"), name), rel=1e-5)


def test_a_released_sweep_runs_its_missing_job(cli):
    write_table()
    released(
        "0.3.0",
        f"train -m {TABLE} data.target=price data.ignore=[town,day,dear] trainer.max_epochs=2 seed=0,1 hydra.sweep.dir=sweep",
    )
    Path("sweep/1").rename("as_released")
    cli("resume sweep")
    assert [each["status"] for each in json.loads(cli("report sweep --json").out)] == [
        "finished"
    ] * 2
    expected = column(Run("as_released"), "val/loss")
    assert column(Run("sweep/1"), "val/loss") == pytest.approx(expected, rel=1e-5)
