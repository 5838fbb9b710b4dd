import copy
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from helpers import (
    CRASH,
    QUIET,
    RELEASES,
    assert_a_released_run_opens,
    assert_same_training,
    column,
)
from pytorch_lightning import callbacks

from losslab.callbacks import History
from losslab_examples.fence.data import FenceData
from losslab_examples.fence.model import FenceMLP, Replicas, fence_net


def on_slats(x):
    a = x[:, 0]
    return (a < 0.2) | ((a > 0.4) & (a < 0.6)) | (a > 0.8)


@pytest.mark.parametrize("split", ["fence", "random"])
def test_the_split(split):
    data = FenceData(split=split)
    train, val, test = (data.splits[name][0] for name in ("train", "val", "test"))
    assert (len(train), len(val), len(test), on_slats(data.grid).sum()) == (800, 200, 9000, 6000)
    assert len(torch.cat([train, val, test]).unique(dim=0)) == 10_000
    assert on_slats(train).all() and (on_slats(val) == (split == "random")).all()


@pytest.mark.parametrize(
    ("function", "inner"),
    [("diagonal", 4 / 9 + 1 / 3), ("arc", 2 / 3 + 1 / 9), ("saddle", 2 / 3 - 1 / 9)],
)
def test_the_field_at_four_ninths_and_a_third(function, inner):
    assert FenceData(function).field[44 * 100 + 33].item() == pytest.approx(
        np.cos(15 * inner), abs=1e-6
    )


def test_the_net_has_111_parameters():
    assert sum(weight.numel() for weight in FenceMLP([2]).parameters()) == 111


def test_a_replica_follows_the_path_of_that_model_alone():
    x, y = FenceData().splits["train"]
    torch.manual_seed(0)
    together = Replicas([2], replicas=3, optimizer={"_target_": "torch.optim.AdamW"})
    torch.manual_seed(0)
    alone = [fence_net([2], [4, 10, 4]) for _ in range(3)]
    optimizers = [
        together.configure_optimizers(),
        *(torch.optim.AdamW(n.parameters()) for n in alone),
    ]
    for _ in range(30):
        mean, losses = together.step((x, y), "train"), [F.mse_loss(net(x), y) for net in alone]
        assert mean.item() == pytest.approx(sum(losses).item() / 3, rel=1e-5)
        for loss, optimizer in zip([mean, *losses], optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    torch.testing.assert_close(together(x), torch.stack([net(x) for net in alone]))


def test_an_epoch_is_a_hundred_steps_and_resumes_exactly(cli, train):
    overrides = "experiment=fence trainer=cpu trainer.max_epochs=4 scheduler=one_cycle"
    reference, run = train(overrides, folder="reference"), train(f"{overrides} {CRASH}", status=1)
    cli("resume run")
    assert column(run, "step") == [100, 200, 300, 400] and (run.path / "fence.png").exists()
    assert_same_training(run, reference)
    program, x = torch.export.load(cli("export run").out.strip()).module(), torch.rand(5, 2)
    torch.testing.assert_close(program(x), FenceMLP.load_from_checkpoint(run.best, "cpu").net(x))


def test_the_study_saves_each_replica_and_is_no_single_model(cli, train):
    run = train("experiment=fence_study model.replicas=4 trainer.max_epochs=2")
    table = np.genfromtxt(run.path / "replicas.csv", delimiter=",", skip_header=1)
    assert table.shape == (4, 4)
    assert table[:, 2].mean() == pytest.approx(column(run, "val/loss")[-1], rel=1e-5)
    assert {"fence_best", "fence_worst", "replicas"} < {
        path.stem for path in run.path.glob("*.png")
    }
    for line in ("export run", "surface run", "predict run run/replicas.csv"):
        assert "replicas" in cli(line, status=2).err


def fitted(many_steps, optimizer, own, settings):
    torch.manual_seed(0)
    optimizer = {"_target_": "torch.optim.AdamW", "lr": 0.1} | optimizer
    model = type("Model", (FenceMLP,), own)([2], [3], many_steps, optimizer)
    trainer = pl.Trainer(max_epochs=4, **QUIET, **copy.deepcopy(settings))
    trainer.fit(model, FenceData(steps_per_epoch=2))
    result = model.state_dict(), trainer.global_step, float(trainer.callback_metrics["train/loss"])
    return result, model.automatic_optimization


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ({}, {}),
        ({}, {"max_steps": 5}),
        ({}, {"callbacks": [History()]}),
        ({"fused": True}, {}),
        ({"_target_": "torch.optim.LBFGS", "max_iter": 2}, {}),
    ],
)
def test_many_steps_in_a_call_equal_plain_steps(optimizer, settings):
    plain, _ = fitted(False, optimizer, {}, settings)
    fast, automatic = fitted(True, optimizer, {}, settings)
    assert not automatic
    torch.testing.assert_close(fast, plain)


def with_a_scheduler(self):
    optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
    return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.1)]


class ZeroesTheBias(pl.Callback):
    def on_after_backward(self, trainer, module):
        module.net[0][0].bias.grad.zero_()


@pytest.mark.parametrize(
    ("own", "settings"),
    [
        ({}, {"gradient_clip_val": 0.01}),
        ({}, {"accumulate_grad_batches": 2}),
        ({}, {"precision": "bf16-mixed"}),
        ({}, {"callbacks": [ZeroesTheBias()]}),
        ({}, {"callbacks": [callbacks.WeightAveraging()]}),
        ({}, {"callbacks": [callbacks.StochasticWeightAveraging(0.01, 2)]}),
        ({}, {"callbacks": [callbacks.GradientAccumulationScheduler({1: 2})]}),
        ({"configure_optimizers": with_a_scheduler}, {}),
        ({"on_after_batch_transfer": lambda self, batch, _: (batch[0] + 1, batch[1])}, {}),
    ],
)
def test_whatever_has_a_say_in_each_step_gets_lightnings_loop(own, settings):
    plain = fitted(False, {}, own, settings)
    torch.testing.assert_close(fitted(True, {}, own, settings), plain)


@pytest.mark.parametrize("clipping", [(None, 1.0), (1.0, None)])
def test_the_step_count_goes_on_when_a_resume_changes_the_kind_of_loop(cli, train, clipping):
    run = train(
        "experiment=fence data.steps_per_epoch=2 trainer.max_epochs=2 "
        f"trainer.gradient_clip_val={clipping[0] or 'null'}"
    )
    cli(f"resume run trainer.max_epochs=3 trainer.gradient_clip_val={clipping[1] or 'null'}")
    assert column(run, "step") == [2, 4, 6]


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["fence", "fence_study"])
@pytest.mark.parametrize("version", RELEASES)
def test_a_released_run_opens(cli, version, experiment):
    Path("ab.csv").write_text("a,b\n0.1,0.2\n")
    sample = "ab.csv" if experiment == "fence" else None
    assert_a_released_run_opens(
        cli, version, f"experiment={experiment} data.steps_per_epoch=5", sample
    )


def test_the_default_experiment_takes_the_fast_path_and_says_when_it_cannot(train):
    line = "experiment=fence trainer.max_epochs=1 data.steps_per_epoch=2 scheduler=plateau"
    assert "many_steps" not in train(line).output.err
    assert "because of Crash" in train(f"{line} {CRASH}", folder="slow").output.err
