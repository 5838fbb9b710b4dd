"""Every file in conf/experiment/ is tested here, a new one included."""

import itertools

import pytest
from experiments import composed, options, small
from helpers import column

from losslab.config.settings import check_config
from losslab.data.info import DataInfo
from losslab.runs.folder import Run
from losslab.training import build
from losslab.training.trainers import build_trainer


@pytest.mark.parametrize("experiment", options("experiment"))
def test_the_experiment_trains_and_its_run_can_be_evaluated(cli, tmp_path, experiment):
    limits = "trainer.max_epochs=2 trainer.limit_train_batches=2 trainer.limit_val_batches=2"
    overrides = " ".join(small(tmp_path, f"experiment={experiment}"))
    cli(f"train {overrides} {limits} trainer.limit_test_batches=2 hydra.run.dir=run")
    run = Run("run")
    assert run.result()["status"] == "finished" and run.chart.exists()
    assert all(column(run, "train/loss")) and all(column(run, "val/loss"))
    if "test/loss" in run.result()["metrics"]:
        assert "test/loss" in cli("evaluate run").out
    assert f"\n  {experiment} " in cli("train --help").out


@pytest.mark.slow
@pytest.mark.parametrize("experiment", options("experiment"))
def test_the_experiment_composes_with_every_option(tmp_path, experiment):
    own = small(tmp_path, f"experiment={experiment}")
    schedulers = [name for name in options("scheduler") if name != "torch"]
    for scheduler, optimizer in itertools.product(schedulers, options("optimizer")):
        config = composed(*own, f"scheduler={scheduler}", f"optimizer={optimizer}")
        check_config(config)
        model = build.build_model(config, DataInfo.of(build.build_data(config)))
        build_trainer(config, Run("run"))
        assert config["optimizer"]["_target_"].endswith(type(model.configure_optimizers()).__name__)
    if "size" in config["data"]:  # an image experiment fits every image data set
        for data in options("data"):
            if "size" in composed(root=f"data/{data}")["data"]:
                config = composed(
                    *small(tmp_path / data, f"experiment={experiment}", f"data={data}")
                )
                info = DataInfo.of(build.build_data(config))
                model = build.build_model(config, info)
                assert model(model.example_input_array).shape[1] == len(info.classes)
