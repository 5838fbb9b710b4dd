"""Every file in conf/experiment/ is tested here, a new one included."""

import itertools

import pytest
from helpers import column, make_images
from hydra import compose, initialize_config_dir

from losslab.config import CONF
from losslab.config.settings import check_config, resolve
from losslab.data.info import DataInfo
from losslab.runs.folder import Run
from losslab.training import build
from losslab.training.trainers import build_trainer


def options(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def composed(*overrides, root="train"):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return resolve(compose(root, ["++name=test", "++paths.data=data", *overrides]))


def small(tmp_path, *overrides):
    """Adds generated images where a folder is required, and narrows a wide model."""
    config, extra = composed(*overrides), []
    if config["data"].get("root") == "???":
        extra.append(f"data.root={make_images(tmp_path / 'images')}")
    if config["data"].get("target") == "???":
        tmp_path.mkdir(exist_ok=True)
        (tmp_path / "table.csv").write_text(
            "x,y\n" + "".join(f"{n / 7},{n / 9}\n" for n in range(50))
        )
        extra += [f"data.file={tmp_path / 'table.csv'}", "data.target=y"]
    elif config["data"].get("file") == "???":
        tmp_path.mkdir(exist_ok=True)
        (tmp_path / "text.txt").write_text("to be or not to be\n" * 50)
        extra.append(f"data.file={tmp_path / 'text.txt'}")
    if "pretrained" in config["model"]:
        pytest.importorskip("timm")
        extra += ["model.pretrained=false", "model.name=test_resnet", "data.size=32"]
    if config["trainer"]["val_check_interval"]:
        extra.append("trainer.val_check_interval=2")
    if isinstance(config["data"].get("train_size"), int):
        extra += ["data.train_size=10", "data.val_size=4"]
    if isinstance(config["model"].get("width"), float):
        extra.append("model.width=0.03")
    return [*overrides, *extra]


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
