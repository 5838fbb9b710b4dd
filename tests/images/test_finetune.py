import json
from pathlib import Path

import pytest
import torch
from helpers import assert_same_training, column, make_images, weights

timm = pytest.importorskip("timm")
NAME = "test_resnet.r160_in1k"
FINETUNE = (
    f"experiment=finetune data.root=images data.size=32 data.batch_size=4 trainer=cpu "
    f"data.num_workers=0 model.name={NAME} model.pretrained=net.pth trainer.max_epochs=3"
)


@pytest.fixture(autouse=True)
def pretrained(isolated, tmp_path):
    make_images(tmp_path / "images")
    torch.manual_seed(5)
    torch.save(state := timm.create_model(NAME).state_dict(), "net.pth")
    return state


def test_a_frozen_backbone_keeps_the_files_weights_and_the_run_needs_the_file_no_more(
    cli, train, pretrained
):
    run = train(f"{FINETUNE} model.freeze_epochs=3")
    saved = weights(run, "best")
    backbone = {name: value for name, value in pretrained.items() if not name.startswith("fc.")}
    torch.testing.assert_close({name: saved[f"net.{name}"] for name in backbone}, backbone)
    Path("net.pth").unlink()
    assert json.loads(cli("evaluate run").out)["test/loss"] == run.result()["metrics"]["test/loss"]
    net = timm.create_model(NAME, num_classes=2).eval()
    net.load_state_dict({name[4:]: value for name, value in saved.items() if name[:4] == "net."})
    mean, std = (torch.tensor(net.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    x, program = torch.rand(3, 3, 32, 32), torch.export.load(cli("export run").out.strip())
    torch.testing.assert_close(program.module()(x), net((x - mean) / std))


def test_a_last_batch_of_one_image_is_left_out(train):
    assert column(train(f"{FINETUNE} data.batch_size=5"), "step") == [3, 6, 9]  # 16 images


def test_every_option_at_once_resumes_exactly(cli, train):
    for index in range(5):
        Path(f"images/dark/{index}.png").unlink()
    options = "model.freeze_epochs=1 model.backbone_lr_scale=0.1 model.class_weights=balanced"
    line = f"{FINETUNE} {options} callbacks=ema checkpoint_minutes=0"
    run = train(f"{line} +callbacks.kill._target_=programs.Kill +callbacks.kill.before=[2,4]", 1)
    cli("resume run", status=1)
    cli("resume run")
    assert_same_training(run, train(line, folder="whole"))
    assert column(run, "lr/group1") == pytest.approx([rate / 10 for rate in column(run, "lr")])
    assert weights(run)["class_weights"].tolist() == pytest.approx([11 / (2 * 4), 11 / (2 * 7)])


@pytest.mark.parametrize(
    ("override", "status", "named"),
    [
        ("model.name=resnet81", 2, "model.name"),
        ("model.pretrained=no.pth", 2, "no.pth"),
        ("model.name=test_vit", 1, "cannot load the weights"),
    ],
)
def test_a_network_that_cannot_be_had_is_named(train, override, status, named):
    assert named in train(f"{FINETUNE} {override}", status).output.err.splitlines()[-1]
