import math

import pytest
from helpers import CRASH
from toy import table


def test_a_classifiers_baseline_is_the_training_majority(classifier):
    # Training has 17, 17 and 16 of the three classes, validation 7 each, and the test 6, 6 and 5.
    baseline = classifier.result()["baseline"]
    assert (baseline["val/acc"], baseline["test/acc"]) == pytest.approx((1 / 3, 6 / 17))
    assert baseline["test/loss"] == pytest.approx(-(12 * math.log(0.34) + 5 * math.log(0.32)) / 17)


def test_a_regressors_baseline_is_the_training_mean_also_after_a_resume(cli, train):
    run = train(f"experiment=toy_table {CRASH}", status=1)
    assert "baseline, always the mean" in cli("resume run").out
    for split, (_, y) in {"val": table(11, 1), "test": table(7, 2)}.items():
        expected = (y - table(30, 0)[1].mean()).square().mean().item()
        assert run.result()["baseline"][f"{split}/loss"] == pytest.approx(expected)


def test_a_plain_module_has_none(train):
    assert train("experiment=plain").result()["baseline"] == {}
