"""Each fast path computes what the plain form does."""

import copy
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from helpers import column
from torch import nn
from toy import ToyTable

from losslab.models import Classifier, Regressor
from losslab.models.many_steps import ManySteps
from losslab.models.speed import OneDNNLinear


class Net(Classifier):
    def __init__(self):
        super().__init__([3, 12, 12])
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        self.head = nn.Linear(200, 512)

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


class NetThatCallsView(Net):
    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))


@pytest.mark.parametrize("kind", [Net, NetThatCallsView])
def test_fast_layers_give_the_plain_outputs_and_gradients(kind):
    torch.manual_seed(0)
    plain, batch = kind(), (torch.randn(6, 3, 12, 12), torch.arange(6))
    fast = copy.deepcopy(plain)
    fast.setup("fit")
    assert isinstance(fast.features[1], nn.MaxPool2d) and isinstance(fast.head, OneDNNLinear)
    assert fast.features[0].weight.is_contiguous() == (kind is NetThatCallsView)
    for model in (plain, fast):
        model.step(batch, "train").backward()
    torch.testing.assert_close(fast(batch[0]), plain(batch[0]))
    torch.testing.assert_close(
        *({k: v.grad for k, v in m.named_parameters()} for m in (fast, plain))
    )


def fitted(kind, optimizer, **settings):
    torch.manual_seed(0)
    model = kind([2], {"_target_": "torch.optim.AdamW", "lr": 0.1} | optimizer)
    model.net = nn.Linear(2, 1)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=4, logger=False, **settings)
    trainer.fit(model, ToyTable())
    return model.state_dict(), trainer.global_step, trainer.callback_metrics["train/loss"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_steps": 5},
        {"gradient_clip_val": 0.01},
        {"accumulate_grad_batches": 2},
        {"precision": "bf16-mixed"},
    ],
)
def test_many_fused_steps_in_a_call_equal_plain_steps(settings):
    plain = fitted(Regressor, {"fused": False}, **settings)
    torch.testing.assert_close(fitted(ManySteps, {}, **settings), plain)


@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step"])
def test_many_steps_skips_no_gradient_hook(hook):
    calls = []
    watcher = type("Watcher", (pl.Callback,), {hook: lambda *_: calls.append("callback")})
    fitted(ManySteps, {}, callbacks=[watcher()])
    fitted(type("Own", (ManySteps,), {hook: lambda *_: calls.append("module")}), {})
    assert calls == ["callback"] * 8 + ["module"] * 8


@pytest.mark.parametrize("clipping", [(None, 1.0), (1.0, None)])
def test_the_step_count_goes_on_when_a_resume_changes_the_kind_of_loop(cli, train, clipping):
    run = train(
        "experiment=toy_table model._target_=toy.ToyManySteps trainer.max_epochs=2 "
        f"trainer.gradient_clip_val={clipping[0] or 'null'}"
    )
    cli(f"resume run trainer.max_epochs=3 trainer.gradient_clip_val={clipping[1] or 'null'}")
    assert column(run, "step") == [2, 4, 6]


def test_a_tiny_model_gets_one_thread_and_the_next_job_gets_them_back():
    program = """
import torch, types
from losslab.tuning import tune_process
torch.set_num_threads(3)
for model in (None, types.SimpleNamespace(single_threaded=True), object()):
    tune_process(model)
    print(torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"3", b"1", b"3"]


def test_pooled_scores_stay_weighted_means_over_many_batches():
    model, sizes = Regressor([1]), [1 + index % 7 for index in range(700)]
    model.net = nn.Identity()
    targets = torch.rand(sum(sizes), 1)
    for target in targets.split(sizes):
        model.step((torch.zeros_like(target), target), "val")
    assert model.pooled("val")[0]["loss"] == pytest.approx(targets.square().mean().item())
