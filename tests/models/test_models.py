"""Classifier and Regressor compute what plain PyTorch does, whatever a subclass overrides."""

import copy
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from helpers import QUIET
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toy import noisy_images, table

from losslab.data.batches import Samples, batches
from losslab.models import Classifier, Regressor
from losslab.models.layers import Dense
from losslab.models.optimizers import make_optimizer
from losslab.process.speed import speed_settings

FUSED = {"_target_": "torch.optim.Adam", "eps": 1e-3, "fused": True}


class Net(Classifier):
    def __init__(self, optimizer=None):
        super().__init__([1, 8, 8], optimizer)
        self.net = nn.Sequential(
            *(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 24, 3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(96, 1100), nn.Linear(1100, 3)),
        )


class CallsView(Net):
    def training_step(self, batch):
        hidden = self.net[:3](batch[0])
        return self.step(batch, "train") + hidden.view(len(hidden), -1).mean()


class ChangesLayout(Net):
    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.to(memory_format=torch.channels_last)


class ReassignsAWeight(Net):
    def on_train_batch_end(self, *_):
        self.net[6].weight.data = F.normalize(self.net[6].weight.data.T.contiguous(), dim=0).T


class AssignsGradients(Net):
    def on_before_optimizer_step(self, optimizer):
        for weight in self.parameters():
            weight.grad = weight.grad.transpose(0, -1).contiguous().transpose(0, -1)


class Parametrizes(Net):
    def setup(self, stage):
        nn.utils.parametrizations.spectral_norm(self.net[1])


class Unfreezes(Net):
    def on_train_epoch_start(self):
        self.net[:2].requires_grad_(self.current_epoch > 0)


class Exports(Net):
    def on_train_end(self):
        shapes = ({0: torch.export.Dim("n")},)
        torch.export.export(self.net, (torch.randn(32, 1, 8, 8),), dynamic_shapes=shapes)


def fitted(kind, optimizer, **settings):
    torch.manual_seed(0)
    model, (x, y) = kind(optimizer), noisy_images(64, seed=0)
    trainer = pl.Trainer(max_epochs=3, **QUIET, **settings)
    trainer.fit(model, batches(Samples(x / 255, y), 32))
    return model.state_dict()


@pytest.mark.parametrize("kind", [Net, *Net.__subclasses__()])
def test_fused_adam_trains_to_plain_adams_weights(kind):
    plain = fitted(kind, lambda weights: torch.optim.Adam(weights, eps=1e-3))
    torch.testing.assert_close(fitted(kind, FUSED), plain, rtol=1e-4, atol=1e-5)


def test_fused_sgd_takes_a_layer_that_is_unfrozen_later():
    sgd = {"_target_": "torch.optim.SGD", "momentum": 0.9}
    torch.testing.assert_close(fitted(Unfreezes, sgd | {"fused": True}), fitted(Unfreezes, sgd))


def test_the_defaults_give_a_bare_loops_bits():
    torch.manual_seed(0)
    net, (x, y) = Net().net, noisy_images(64, seed=0)
    optimizer = torch.optim.Adam(net.parameters())
    for rows in [slice(32), slice(32, 64)] * 3:
        optimizer.zero_grad()
        F.cross_entropy(net(x[rows] / 255), y[rows]).backward()
        optimizer.step()
    expected = net.state_dict(prefix="net.")
    torch.testing.assert_close(fitted(Net, None), expected, rtol=0, atol=0)


def test_fused_adam_is_clipped_under_mixed_precision():
    settings = {"precision": "bf16-mixed", "gradient_clip_val": 1e-3}
    plain = fitted(Net, FUSED | {"fused": False}, **settings)
    torch.testing.assert_close(fitted(Net, FUSED, **settings), plain, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"_target_": "torch.optim.AdamW", "fused": None}])
def test_fused_state_saved_in_another_layout_goes_on_as_it_would_have(options):
    before = nn.Parameter(torch.randn(4, 3, 3, 3).to(memory_format=torch.channels_last))
    before.grad = torch.randn_like(before)
    first = make_optimizer(FUSED | options | {"fused": True}, [before])
    first.step()
    after = nn.Parameter(before.detach().contiguous())
    after.grad = before.grad.contiguous()
    second = make_optimizer(FUSED | options, [after])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    first.step(), second.step()
    torch.testing.assert_close(after, before)


@pytest.mark.parametrize("value", [torch.ones(4, 8)[:, :4], torch.ones(3, dtype=torch.cfloat)])
def test_what_the_fused_kernel_cannot_take_gets_the_plain_step(value):
    weight = nn.Parameter(value)
    optimizer = make_optimizer(FUSED | {"lr": 0.25, "eps": 1e-8}, [weight])
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    torch.testing.assert_close(weight.data, torch.full_like(value, 0.75))


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 9), st.booleans(), st.booleans())
def test_dense_is_linear_at_any_shape(rows, inputs, outputs, bias, by_column):
    layer, x = Dense(inputs, outputs, bias), torch.randn(inputs, rows).T
    x = (x if by_column else x.contiguous()).requires_grad_()
    x = x[None] if rows % 2 else x
    results = [layer(x), F.linear(x, layer.weight, layer.bias)]
    torch.testing.assert_close(*results)
    slopes = [torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]) for y in results]
    torch.testing.assert_close(*slopes, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_dense_can_be_scripted_and_traced():
    layer, x = Dense(5, 4), torch.randn(32, 5)
    for program in (torch.jit.script(layer), torch.jit.trace(layer, x)):
        torch.testing.assert_close(program(x[:3]), layer(x[:3]))


class Zero(Regressor):
    def __init__(self):
        super().__init__([1])
        self.net = nn.Linear(2, 1)

    def forward(self, x):
        return 0 * self.net(x)


def scored(model, loaders):
    trainer = pl.Trainer(max_epochs=2, **QUIET)
    trainer.fit(model, loaders[0], loaders)
    metrics = {name: float(value) for name, value in trainer.callback_metrics.items()}
    return metrics | trainer.test(model, loaders[0], verbose=False)[0]


def test_no_hook_needs_to_call_super():
    names = [name for name in dir(pl.LightningModule) if name.endswith(("_start", "_end"))]
    hooks = dict.fromkeys(
        [*names, "setup", "teardown", "configure_callbacks"], lambda *_, **__: None
    )
    x, y = table(601, 0)  # in 301 batches, of which the last is short
    metrics = scored(type("Model", (Zero,), hooks)(), [DataLoader(TensorDataset(x, y), 2)])
    losses = dict.fromkeys(["train/loss", "val/loss", "test/loss"], y.square().mean().item())
    assert metrics == pytest.approx(losses)


def test_a_score_may_be_a_float_or_appear_only_sometimes():
    class Model(Zero):
        def score(self, output, target):
            extra = {"large": target.max()} if target.max() > 3 else {}
            return {**super().score(output, target), "size": len(target), **extra}

    loader = DataLoader(TensorDataset(torch.zeros(7, 2), torch.arange(7.0)), 3)
    metrics = scored(Model(), [loader])
    for stage in ("train", "val", "test"):
        assert metrics[f"{stage}/size"] == pytest.approx((3 * 3 + 3 * 3 + 1) / 7)
        assert metrics[f"{stage}/large"] == pytest.approx((3 * 5 + 6) / 4)


def test_each_validation_loader_has_its_own_mean():
    loaders = [batches(Samples(torch.zeros(3, 2), torch.full((3,), y)), 2) for y in (2.0, 3.0)]
    metrics = scored(Zero(), loaders)
    assert [metrics[f"val/loss/dataloader_idx_{n}"] for n in (0, 1)] == pytest.approx([4, 9])


def test_a_tiny_model_gets_one_thread_and_the_next_job_gets_them_back(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    with speed_settings(SimpleNamespace(single_threaded=True), False):
        assert torch.get_num_threads() == 1
    with speed_settings(object(), False):
        assert torch.get_num_threads() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_allocator_reserves_nothing_and_gives_large_blocks_back():
    program = """
import re
from losslab.process.speed import tune_memory
def size(): return int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
before = size()
tune_memory()
pairs = [(bytearray(50 << 20), bytearray(1000)) for _ in range(10)]
pairs = [small for _, small in pairs]
print(size() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 10  # MB


def test_metrics_get_probabilities_even_if_all_logits_lie_between_0_and_1():
    logits = torch.tensor([[0.2, 0.7, 0.1]])
    probabilities, _ = Net().metric_inputs(logits, torch.tensor([1]))
    torch.testing.assert_close(probabilities, logits.exp() / logits.exp().sum())
