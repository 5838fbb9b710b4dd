"""Lists the shipped configs, and shrinks an experiment to the size of a test."""

import pytest
from helpers import make_images
from hydra import compose, initialize_config_dir

from losslab.config import CONF
from losslab.config.settings import resolve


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
