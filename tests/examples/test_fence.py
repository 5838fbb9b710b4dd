import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import CRASH, assert_same_training, column

from losslab_examples.fence.data import FenceData
from losslab_examples.fence.model import FenceMLP, Replicas, fence_net
from losslab_examples.fence.plots import rank_correlation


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


@pytest.mark.parametrize(
    ("activation", "is_fast"), [(None, True), (torch.nn.GELU(), True), (torch.nn.Softmax(1), False)]
)
def test_the_fast_forward_is_the_net_also_after_an_edit(activation, is_fast):
    model, x = FenceMLP([2]), torch.rand(9, 2)
    assert sum(weight.numel() for weight in model.parameters()) == 111
    model.net[0][1] = activation or model.net[0][1]
    model.on_train_epoch_start()
    assert bool(model.chain) == is_fast
    torch.testing.assert_close(model(x), model.net(x))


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


def test_rank_correlation():  # 1 - 6 x (0 + 1 + 1 + 0) / (4 x 15)
    assert rank_correlation(np.array([1, 2, 3, 4]), np.array([1, 30, 20, 900])) == pytest.approx(
        0.8
    )
