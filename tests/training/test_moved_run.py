"""A run that was trained on GPUs, opened on a machine that lacks them."""

import json

import pytest
import torch
from helpers import column, make_images

from losslab.training import trainers

SHARDED = {"_target_": "pytorch_lightning.strategies.ModelParallelStrategy"}
NOTE = "Without the run's GPUs"


def as_if_trained_on(device, run, **settings):
    """Rewrites the run's files as that device would have left them."""
    config, result = run.config(), run.result()
    config["trainer"] |= settings
    result["provenance"]["device"] = device
    run.save_config(config)
    run.save_result(result)
    for path in (run.best, run.last):
        checkpoint = torch.load(path)
        if settings.get("devices", 1) != 1:
            checkpoint["resume"]["ranks"] *= 2
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.serialization, "location_tag", lambda _: f"{device}:0")
            torch.save(checkpoint, path)
    return config["trainer"]


def set_gpus(monkeypatch, count):
    monkeypatch.setattr(trainers, "count_gpus", lambda: {"cuda": count, "gpu": count, "mps": 0})


@pytest.mark.parametrize(
    ("device", "settings"),
    [
        ("cuda", {"accelerator": "gpu", "devices": "auto", "strategy": "ddp", "num_nodes": 2}),
        ("cuda", {"accelerator": "cuda", "devices": [2, 3], "precision": "16-mixed"}),
        ("cuda", {"accelerator": "gpu", "devices": 4, "strategy": "fsdp"}),
        ("cuda", {"accelerator": "auto", "devices": 2, "strategy": SHARDED}),
        ("mps", {"accelerator": "mps"}),
    ],
)
def test_it_opens_in_every_verb_and_keeps_its_settings(
    cli, train, tmp_path, monkeypatch, device, settings
):
    set_gpus(monkeypatch, 0)
    run = train("optimizer=adam_fused trainer.max_epochs=1")
    saved = as_if_trained_on(device, run, **settings)
    evaluated = cli("evaluate run")
    expected = run.result()["metrics"]["test/loss"]
    assert json.loads(evaluated.out)["test/loss"] == pytest.approx(expected)
    assert evaluated.err.count(NOTE) == 1
    assert cli("surface run --resolution 3").err.count(NOTE) == 1
    assert "0.png" in cli(f"predict run {make_images(tmp_path / 'images', count=1)}").out
    assert "model.pt2" in cli("export run").out
    for epochs in (2, 3):
        assert cli(f"resume run trainer.max_epochs={epochs}").err.count(NOTE) == 1
        assert run.config()["trainer"] == saved | {"max_epochs": epochs}
    assert column(run, "epoch") == [0, 1, 2]
    provenance = run.result()["provenance"]
    assert (provenance["device"], provenance["resumed"][-1]["device"]) == (device, "cpu")


@pytest.mark.parametrize(
    ("gpus", "changes"), [(2, {}), (1, {"devices": 1, "strategy": "auto"})], ids=["all", "fewer"]
)
def test_the_gpus_that_are_here_are_used(classifier, monkeypatch, gpus, changes):
    set_gpus(monkeypatch, gpus)
    settings = {"accelerator": "gpu", "devices": 2, "strategy": "ddp", "precision": "16-mixed"}
    saved = as_if_trained_on("cuda", classifier, **settings)
    assert trainers.for_this_machine(classifier.config(), classifier)["trainer"] == saved | changes


@pytest.mark.skipif(trainers.count_gpus()["gpu"] > 0, reason="needs a machine with no GPU")
def test_asking_for_a_gpu_that_is_not_here_is_refused(cli, train, classifier):
    assert "gpu" in train("trainer=gpu trainer.accelerator=gpu", status=2).output.err
    as_if_trained_on("cuda", classifier, accelerator="gpu")
    assert "gpu" in cli("evaluate classifier trainer.accelerator=gpu", status=2).err
