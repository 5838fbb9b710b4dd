"""Tests that each shape of loss curve gets the right findings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from losslab.curves.findings import diagnose, is_too_short, too_short


def kinds(train, val, accuracy=None):
    extra = {} if accuracy is None else {"train/acc": accuracy}
    pairs = enumerate(zip(train, val, strict=True))
    rows = [{"epoch": epoch, "train/loss": t, "val/loss": v} | extra for epoch, (t, v) in pairs]
    return [finding.kind for finding in diagnose(rows)]


def shapes(epochs):
    """Example curves by name, each as (train loss, validation loss, expected findings)."""
    t, zigzag = np.linspace(0, 1, epochs), (-1) ** np.arange(epochs)
    fall = 0.3 + 2 * np.exp(-9 * t)
    drops = np.select([t < 0.4, t < 0.7], [fall + 0.5, fall + 0.1], fall)
    return {
        "healthy": (fall, fall + 0.05, []),
        "an open gap": (fall - 0.25, fall + 0.5, []),
        "dropout": (fall + 0.2, fall, []),
        "learning rate cuts": (drops, drops + 0.05, []),
        "one spike": (fall, fall + (np.arange(epochs) == epochs - 2), []),
        "overfitting": (fall - 0.2 * t, fall + t**2, ["overfitting"]),
        "oscillating": (fall, fall + 0.3 + 0.2 * zigzag, ["oscillating"]),
        "slow": (2 - t, 2.1 - t, ["still_improving"]),
        "blowing up": (fall * np.exp(12 * t**3), fall * np.exp(12 * t**3), ["diverged"]),
        "collapse": (np.where(t < 0.6, fall, 2.3), np.where(t < 0.6, fall, 2.3), ["diverged"]),
    }


@pytest.mark.parametrize("name", shapes(10))
@given(
    epochs=st.sampled_from([10, 17, 50, 300, 3000]),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    shift=st.sampled_from([0, -3]),
    seed=st.integers(0, 99),
)
def test_a_shape_gets_the_same_findings_at_any_length_scale_and_sign(
    name, epochs, scale, shift, seed
):
    train, val, expected = shapes(epochs)[name]
    noise = np.random.default_rng(seed).normal(0, 0.004, (2, epochs))
    assert kinds(*(np.array([train, val]) + noise + shift) * scale) == expected


def test_underfitting_is_distinguished_from_converging_in_the_first_epoch():
    slow = 2.1 + 0.2 * np.exp(-np.arange(30) / 3)
    flat = np.full(30, 0.05)
    assert kinds(slow, slow) == kinds(flat, flat, accuracy=0.1) == ["underfitting"]
    assert kinds(slow, slow, accuracy=0.99) == kinds(flat, flat, accuracy=99) == []
    assert kinds(flat, flat) == ["underfitting"]  # The loss never moved.


@pytest.mark.parametrize(
    ("train", "val", "expected"),
    [
        ([0.9, 0.5, 0.3, 0.1], [0.6, 0.5, 0.58, 0.7], ["overfitting"]),
        ([0.9, 0.7, 0.55, 0.4], [0.9, 0.75, 0.6, 0.5], ["still_improving"]),
        ([0.9, 0.5, 0.4, 0.35, 0.33], [0.6, 0.5, 0.47, 0.48, 0.47], []),
        ([1e30, 5e5, 4e5, 4.6e5], [5e5, 2e5, 6e5, 3e5], ["diverged"]),
        ([0.693, 0.692, 0.694, 0.693], [0.693] * 4, ["underfitting"]),
        (
            np.geomspace(0.2, 0.02, 10),
            [0.08, 0.06, 0.055, 0.06, 0.07, 0.056, 0.075, 0.06, 0.08, 0.066],
            ["overfitting"],
        ),
        # This loss rises because a penalty is ramped up, which is not divergence.
        (np.minimum(np.arange(40) / 25, 1) + 0.8 ** np.arange(40), None, []),
        (
            np.linspace(1, 0.3, 30) * np.where(np.arange(30) % 2, 1.5, 0.5),
            0.3 + 0.7 ** np.arange(30),
            [],
        ),
    ],
)
def test_short_noisy_and_deceptive_runs(train, val, expected):
    assert kinds(train, train if val is None else val) == expected


def test_a_noisy_rise_over_fifty_epochs_is_overfitting_and_noise_alone_seldom_is():
    t, noises = np.linspace(0, 1, 50), np.random.default_rng(0).normal(1, 0.07, (100, 50))
    train, level = 0.05 + np.exp(-5 * t), 0.4 + 0.6 * np.exp(-20 * t)
    assert sum(kinds(train, (level + 0.25 * t) * each) == ["overfitting"] for each in noises) >= 98
    assert sum("overfitting" in kinds(train, level * each) for each in noises) <= 10


def test_overfitting_names_the_epoch_of_the_lowest_validation_loss():
    rows = [
        {"epoch": e, "train/loss": 1 / (e + 1), "val/loss": 1 + abs(e - 6) / 9} for e in range(20)
    ]
    [finding] = diagnose(rows)
    assert "epoch 6" in finding.evidence and "callbacks=early_stopping" in finding.suggestion


def test_a_short_history_says_so_but_can_diverge():
    assert "Only 1 epoch so far" in too_short([{"epoch": 0, "train/loss": 1.0}])
    assert kinds([3, 2, 1], [1, 2, 3]) == []
    assert kinds([1, np.nan], [1, 1]) == ["diverged"]
    assert kinds([3, 2, 1], [3, np.nan, 1]) == []  # The loss recovered.


@pytest.mark.parametrize(
    ("epochs", "validations", "expected"),
    [(3, 3, True), (3, 0, True), (4, 0, False), (7, 7, True), (20, 7, True), (8, 8, False)],
)
def test_a_history_is_too_short_with_few_rows_or_few_validations(epochs, validations, expected):
    rows = [{"epoch": e} | ({"val/loss": 1.0} if e < validations else {}) for e in range(epochs)]
    assert is_too_short(rows) == expected


@given(st.lists(st.tuples(st.floats(width=32), st.floats(width=32)), max_size=30))
def test_any_numbers_get_an_answer(pairs):
    found = kinds([t for t, _ in pairs], [v for _, v in pairs])
    assert found == ["diverged"] or np.isfinite(pairs[-1:]).all()


@pytest.mark.parametrize(
    ("every", "noise", "min_f1"), [(1, 0, 0.97), (20, 0, 0.95), (1, 0.01, 0.95)]
)
def test_overfitting_agrees_with_published_labels(real_data, every, noise, min_f1):
    data = np.load(real_data("overfitguard_simulated.npz"))
    random, truth = np.random.default_rng(0), data["overfit"].astype(bool)
    curves = [data[name][:, ::every] for name in ("train_loss", "val_loss")]
    curves = [curve * random.normal(1, noise, curve.shape) for curve in curves]
    found = np.array(["overfitting" in kinds(t, v) for t, v in zip(*curves, strict=True)])
    scores = [
        2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in ((found, truth), (~found, ~truth))
    ]
    assert np.mean(scores) >= min_f1
