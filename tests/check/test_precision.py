"""`check`, and the reported means, in 16 bits."""

import json

import pytest
import torch
from helpers import TOY
from toy import ToyRegressor

from losslab.accumulator import Accumulator

# Lightning replaces 16-mixed on a CPU, unless it is given as a plugin.
MIXED = (
    "~trainer.precision '+trainer.plugins=[{_target_:pytorch_lightning.plugins.MixedPrecision,"
    "precision:16-mixed,device:cpu}]'"
)


class TinyGradients(ToyRegressor):
    """Its gradients are below the smallest float16 unless the loss is scaled."""

    def score(self, output, target):
        return 1e-8 * super().score(output, target)["loss"]


def test_the_range_test_scales_gradients_under_16_mixed(cli):
    model = f"experiment=toy_table model._target_={__name__}.TinyGradients ++optimizer.eps=1e-16"
    report = json.loads(cli(f"check --json {TOY} {model} {MIXED}").out)
    assert report["suggested_lr"] and "rate" not in report["skipped"]


def test_check_runs_under_bf16_true(cli):
    report = json.loads(cli(f"check --json {TOY} trainer.precision=bf16-true").out)
    assert not [reason for reason in report["skipped"].values() if "Error" in reason]


def test_a_mean_of_bfloat16_values_keeps_its_weights_exact():
    mean = Accumulator()
    for value, weight in ((0, 257), (1, 259)):  # bfloat16 has neither of these weights.
        mean.enqueue(torch.tensor(value, dtype=torch.bfloat16), weight)
    assert mean.add_queued().value == pytest.approx(259 / 516, rel=1e-12)
