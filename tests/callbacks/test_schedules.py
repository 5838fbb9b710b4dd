import json
import math

import pytest
import torch
from helpers import column
from hypothesis import given
from hypothesis import strategies as st

from losslab.callbacks import Plateau, Schedule, StepDecay

WARMUP_COSINE = "losslab.callbacks.schedules.WarmupCosineLR"


def rates(callback, initial, losses):
    optimizer = torch.optim.SGD([torch.zeros(1)], initial)
    scheduler = callback.build(None, optimizer, callback.name, **callback.options)
    used = []
    for loss in losses:
        used.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*([loss] if isinstance(callback, Plateau) else []))
    return used


def test_step_decay_first_halves_in_epoch_nine():
    assert rates(StepDecay(), 0.01, range(20)) == [0.01] * 9 + [0.005] * 10 + [0.0025]


def test_plateau_matches_traces_from_keras(real_data):
    traces = json.loads(real_data("keras_plateau_traces.json").read_text())
    assert len(traces) == 16
    for trace in traces:
        actual = rates(Plateau(**trace["settings"]), trace["initial_lr"], trace["val_loss"])
        assert actual == pytest.approx(trace["lr_during_epoch"], rel=1e-5)


@given(st.lists(st.integers(0, 20), max_size=40), st.integers(0, 4), st.integers(0, 4))
def test_plateau_follows_the_rule_that_keras_states(losses, patience, cooldown):
    expected, rate, best, waited, cooling = [], 1.0, math.inf, 0, 0
    for loss in losses:
        expected.append(rate)
        if cooling:
            cooling, waited = cooling - 1, 0
        if loss < best - 1.5:
            best, waited = loss, 0
        elif not cooling:
            waited += 1
            if waited >= patience:
                rate, cooling, waited = max(rate / 2, 0.01), cooldown, 0
    plateau = Plateau(patience=patience, cooldown=cooldown, min_delta=1.5, min_lr=0.01)
    assert rates(plateau, 1.0, losses) == expected


@pytest.mark.parametrize(
    ("overrides", "factors"),
    [
        ("scheduler=cosine", [(1 + math.cos(math.pi * epoch / 6)) / 2 for epoch in range(6)]),
        (
            "scheduler=plateau scheduler.patience=1 scheduler.min_delta=9 "
            "trainer.check_val_every_n_epoch=2",
            [1, 1, 1, 1, 0.5, 0.5],
        ),
        (
            "scheduler=torch scheduler.name=ExponentialLR +scheduler.gamma=0.9 "
            "scheduler.interval=step trainer.accumulate_grad_batches=2",
            [0.9 ** (4 * epoch) for epoch in range(6)],  # 7 batches make 4 steps
        ),
        (
            "scheduler=torch scheduler.name=SequentialLR +scheduler.milestones=[2] "
            "+scheduler.schedulers=[{name:ConstantLR,factor:0.1},{name:ExponentialLR,gamma:0.5}]",
            [0.1, 0.1, 1, 0.5, 0.25, 0.125],
        ),
    ],
)
def test_the_history_has_each_epochs_rate(train, overrides, factors):
    run = train(f"{overrides} optimizer.lr=0.01 trainer.max_epochs=6")
    assert column(run, "lr") == pytest.approx([0.01 * factor for factor in factors])


def test_one_cycle_takes_its_length_from_the_run(train):
    run = train("scheduler=one_cycle trainer.accumulate_grad_batches=2")
    state = torch.load(run.last)["callbacks"]["Schedule"]["scheduler"]
    assert state["total_steps"] == state["last_epoch"] == column(run, "step")[-1] == 12


@pytest.mark.parametrize(
    ("scheduler", "setting"),
    [
        ("step_decay", "scheduler.every=0"),
        ("step_decay", "scheduler.drop=2"),
        ("plateau", "scheduler.factor=1"),
        ("plateau", "scheduler.patience=-1"),
        ("plateau", "scheduler.monitor=other/loss"),
        ("cosine", "scheduler.eta_min=-1"),
        ("one_cycle", "scheduler.pct_start=2.0"),
        ("torch", "scheduler.name=Nothing"),
    ],
)
def test_a_setting_out_of_range_is_named(train, scheduler, setting):
    assert setting.partition("=")[0] in train(f"scheduler={scheduler} {setting}", 2).output.err


@given(st.integers(2, 60), st.one_of(st.integers(0, 80), st.floats(0, 1)))
def test_warmup_cosine_reaches_its_peak_and_ends_at_its_minimum(steps, warmup):
    schedule = Schedule(WARMUP_COSINE, total_steps=steps, warmup=warmup, min_lr=0.1)
    used = rates(schedule, 1.0, range(steps))
    peak = used.index(1.0)
    assert used[:peak] == pytest.approx([(step + 1) / (peak + 1) for step in range(peak)])
    assert used[peak:] == sorted(used[peak:], reverse=True) and used[-1] == pytest.approx(0.1)
    assert peak == min(steps - 2, warmup if isinstance(warmup, int) else round(warmup * steps))
