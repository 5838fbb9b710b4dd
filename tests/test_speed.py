"""Each fast path computes what the plain form does."""

import copy
import subprocess
import sys

import pytest
import pytorch_lightning as pl
import torch
from helpers import column
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import callbacks
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from toy import ToyPictures, ToyTable

from losslab.callbacks import History
from losslab.models import Classifier, Regressor
from losslab.models.optimizers import make_optimizer
from losslab.models.speed import through_onednn
from losslab_examples.fence.many_steps import ManySteps

QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)


class Net(Classifier):
    def __init__(self, optimizer=None):
        super().__init__([1, 8, 8], optimizer)
        self.features = nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.Conv2d(4, 24, 1), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.head = nn.Linear(216, 512)

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


class CallsView(Net):
    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))


class TakesASlice(Net):
    def forward(self, x):
        return super().forward(x) + self.features[:3](x).mean()


class HooksTheRelu(Net):
    def forward(self, x):
        seen = []
        with self.features[2].register_forward_hook(lambda _, __, out: seen.append(out.mean())):
            return super().forward(x) + seen[0]


class UsesTorchFunc(Net):
    def forward(self, x):
        return torch.vmap(self.head)(self.features(x).flatten(1)[None])[0]


class PenalisesGradients(Net):
    def score(self, output, target):
        loss = super().score(output, target)["loss"]
        [slope] = torch.autograd.grad(loss, self.features[0].weight, create_graph=True)
        return {"loss": loss + slope.square().sum()}


@pytest.mark.parametrize(
    "kind", [Net, CallsView, TakesASlice, HooksTheRelu, UsesTorchFunc, PenalisesGradients]
)
def test_fast_layers_give_the_plain_outputs_and_gradients(kind):
    torch.manual_seed(0)
    plain, batch = kind(), (torch.randn(20, 1, 8, 8), torch.arange(20))
    fast = copy.deepcopy(plain)
    fast.setup("fit")
    assert fast.features(batch[0]).is_contiguous() == (kind is CallsView)
    assert "forward" in vars(fast.features) and "forward" in vars(fast.head)
    for model in (plain, fast):
        model.step(batch, "train").backward()
    assert all(weight.grad.stride() == weight.stride() for weight in fast.parameters())
    torch.testing.assert_close(fast(batch[0]), plain(batch[0]))
    torch.testing.assert_close(
        *({k: v.grad for k, v in m.named_parameters()} for m in (fast, plain))
    )


@given(st.integers(0, 40), st.integers(1, 9), st.integers(1, 9), st.booleans(), st.booleans())
def test_a_dense_layer_of_any_shape_through_onednn(rows, inputs, outputs, bias, by_column):
    layer, x = nn.Linear(inputs, outputs, bias), torch.randn(inputs, rows).T
    output = through_onednn(layer, x if by_column else x.contiguous())
    torch.testing.assert_close(output, layer(x))
    assert output.is_contiguous()


class AssignsGradients(Net):
    def on_before_optimizer_step(self, optimizer):
        for weight in self.parameters():
            weight.grad = weight.grad.transpose(0, -1).contiguous().transpose(0, -1)


class Unfreezes(Net):
    def on_train_epoch_start(self):
        self.features.requires_grad_(self.current_epoch > 0)


class FlattensWeights(Net):
    def on_train_epoch_start(self):
        vector_to_parameters(0.9 * parameters_to_vector(self.parameters()), self.parameters())


@pytest.mark.parametrize(
    ("kind", "optimizer"),
    [
        (AssignsGradients, {"_target_": "torch.optim.Adam", "eps": 1e-3}),
        (FlattensWeights, {"_target_": "torch.optim.AdamW", "eps": 1e-3}),
        (Unfreezes, {"_target_": "torch.optim.SGD", "momentum": 0.9}),
        (Net, {"_target_": "torch.optim.LBFGS", "lr": 0.01, "max_iter": 1}),
    ],
)
def test_a_fit_ends_with_the_plain_weights_and_the_plain_layers(kind, optimizer):
    plain = kind(optimizer | ({"fused": False} if "eps" in optimizer else {}))
    plain.speed_up_layers, fast = False, kind(optimizer)
    fast.load_state_dict(plain.state_dict())
    for model in (plain, fast):
        torch.manual_seed(0)
        pl.Trainer(accelerator="cpu", max_epochs=2, **QUIET).fit(model, ToyPictures(size=8))
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    assert not any("forward" in vars(layer) for layer in fast.modules())


@pytest.mark.parametrize("options", [{"_target_": "torch.optim.Adam"}, {"momentum": 0.9}])
def test_state_saved_in_another_layout_goes_on_as_it_would_have(options):
    config = {"_target_": "torch.optim.SGD", "fused": True} | options
    before = nn.Parameter(torch.randn(4, 3, 3, 3).to(memory_format=torch.channels_last))
    before.grad = torch.randn_like(before)
    first = make_optimizer(config, [before], fuse=True)
    first.step()
    after = nn.Parameter(before.detach().contiguous())
    after.grad = before.grad.contiguous()
    second = make_optimizer(config, [after], fuse=True)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    first.step(), second.step()
    torch.testing.assert_close(after, before)


@pytest.mark.parametrize("value", [torch.ones(4, 8)[:, :4], torch.ones(3, dtype=torch.cfloat)])
def test_what_the_fused_kernel_cannot_take_is_not_fused(value):
    weight = nn.Parameter(value)
    optimizer = make_optimizer({"_target_": "torch.optim.Adam", "lr": 0.25}, [weight], fuse=True)
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    torch.testing.assert_close(weight.data, torch.full_like(value, 0.75))


def fitted(kind, optimizer, own, settings):
    torch.manual_seed(0)
    model = type("Model", (kind,), own)([2], {"_target_": "torch.optim.AdamW", "lr": 0.1})
    model.net = nn.Linear(2, 1)
    model.optimizer_config |= optimizer
    trainer = pl.Trainer(accelerator="cpu", max_epochs=4, **QUIET, **copy.deepcopy(settings))
    trainer.fit(model, ToyTable())
    result = model.state_dict(), trainer.global_step, float(trainer.callback_metrics["train/loss"])
    return result, model.automatic_optimization


class FreezesTheBias(pl.Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        module.net.bias.grad = None


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ({}, {}),
        ({}, {"max_steps": 5}),
        ({}, {"callbacks": [History()]}),
        ({}, {"callbacks": [FreezesTheBias()]}),
        ({"_target_": "torch.optim.LBFGS", "max_iter": 2}, {}),
    ],
)
def test_many_fused_steps_in_a_call_equal_plain_steps(optimizer, settings):
    plain, _ = fitted(Regressor, optimizer or {"fused": False}, {}, settings)
    fast, automatic = fitted(ManySteps, optimizer, {}, settings)
    assert not automatic
    torch.testing.assert_close(fast, plain)


def with_a_scheduler(self):
    optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
    return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.1)]


class ZeroesTheBias(pl.Callback):
    def on_after_backward(self, trainer, module):
        module.net.bias.grad.zero_()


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
    plain = fitted(Regressor, {"fused": False}, own, settings)
    torch.testing.assert_close(fitted(ManySteps, {}, own, settings), plain)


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
from losslab.engine.speed import tune_process
tune_process()
torch.set_num_threads(3)  # a user's own choice
for model in (object(), types.SimpleNamespace(single_threaded=True), None):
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
