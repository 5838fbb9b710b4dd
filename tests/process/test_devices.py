"""Every experiment and verb on a simulated device, under CUDA's rules and under MPS's."""

import io
import json
import multiprocessing
import os
import shlex
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import simulated_device
import torch
import torch.nn.functional as F
from experiments import options, small
from helpers import CRASH, TOY, assert_same_training, column, make_images
from simulated_device import state

import losslab
from losslab.callbacks import history
from losslab.check import no_signal, trials
from losslab.cli import execute
from losslab.data.batches import Samples, pending_sources
from losslab.process.random_state import isolate_rng
from losslab.runs.folder import Run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not simulated_device.IS_SUPPORTED, reason="needs torch's Python backends"),
]
SOURCE = str(Path(losslab.__file__).parents[1])
LIMITS = "trainer.limit_train_batches=2 trainer.limit_val_batches=2 trainer.limit_test_batches=2"
TEXT = "model.width=8 model.depth=1 data.context=8"
MANY_STEPS = [
    name for name in options("experiment") if "linear" not in name
]  # It has one an epoch.


def start_process(rules):
    simulated_device.install(rules)
    # The device is slow, so `check` takes few steps, and nothing depends on the clock.
    trials.STEPS = trials.MIN_STEPS = no_signal.STEPS_PER_CHECK = no_signal.MAX_STEPS = 2
    trials.SECONDS = trials.MAX_SECONDS = no_signal.SECONDS = 10**6
    trials.LEARNING_RATES, no_signal.SHUFFLES = [1e-3], 2
    history.SECONDS_BETWEEN_READS = 10**6


def run_command(line, folder, data):
    os.environ["LOSSLAB_DATA"] = data
    state.has_asserted = False
    state.waits.clear()
    pending_sources.clear()
    with chdir(folder), redirect_stdout(io.StringIO()) as out:
        try:
            status = execute(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    assert not state.has_asserted
    waits = {where: count for where, count in state.waits.items() if where[0].startswith(SOURCE)}
    return SimpleNamespace(status=status, out=out.getvalue(), waits=waits)


@pytest.fixture(scope="module", params=["cuda", "mps"])
def process(request):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, start_process, (request.param,)) as pool:
        yield pool


@pytest.fixture
def on_device(process):
    """Runs `losslab LINE` in the process that has the device, and checks its exit status."""

    def call(line, statuses=(0,)):
        done = process.submit(run_command, line, Path.cwd(), os.environ["LOSSLAB_DATA"]).result()
        assert done.status in statuses, done.out
        return done

    return call


def tiny(folder, experiment):
    overrides = " ".join(small(folder, f"experiment={experiment}"))
    if experiment.startswith(("alexnet", "finetune", "mnist")):
        overrides += " data.batch_size=3 data.train_size=9 data.val_size=4 data.num_workers=0"
    return f"{overrides} {TEXT}" if experiment == "text" else overrides


def findings_of(on_device, overrides):
    report = json.loads(on_device(f"check --json {overrides}", statuses=(0, 1)).out)
    assert not [reason for reason in report["skipped"].values() if "Error" in reason]
    return report["findings"]


@pytest.mark.parametrize("experiment", options("experiment"))
def test_the_experiment_trains_and_is_checked(on_device, tmp_path, experiment):
    overrides = f"{tiny(tmp_path, experiment)} {LIMITS} trainer.max_epochs=1"
    on_device(f"train {overrides} logger=none hydra.run.dir=run")
    run = Run("run")
    assert run.result()["provenance"]["device"] == "sim"
    assert all(column(run, "train/loss")) and all(column(run, "val/loss"))
    assert "bad_values" not in [each["kind"] for each in findings_of(on_device, overrides)]


@pytest.mark.parametrize("kind", ["images", "table"])
def test_a_run_with_dropout_resumes_to_the_same_bits_and_opens_in_every_verb(
    on_device, tmp_path, kind
):
    if kind == "images":
        overrides, sample = TOY, make_images(tmp_path / "images", count=1) / "dark" / "0.png"
    else:
        overrides, sample = f"{tiny(tmp_path, 'table')} model.dropout=0.2", "table.csv"
    line = f"train {overrides} {LIMITS} trainer.max_epochs=3"
    on_device(f"{line} hydra.run.dir=whole")
    on_device(f"{line} {CRASH} hydra.run.dir=run", statuses=(1,))
    on_device("resume run")
    run = Run("run")
    assert_same_training(run, Run("whole"))
    loss = json.loads(on_device("evaluate run").out)["test/loss"]
    assert loss == pytest.approx(run.result()["metrics"]["test/loss"])
    assert len(on_device(f"predict run {sample}").out.splitlines()) > 1
    assert Path(on_device("export run").out.strip()).is_file()
    assert Path(on_device("surface run --resolution 3 --samples 8").out.strip()).is_file()


@pytest.mark.parametrize(
    ("kind", "variant", "evidence"),
    [("conv", "labels from one", "accepts labels from 0 to 3"), ("attention", "rare token", "16")],
)
def test_check_explains_a_label_or_token_that_is_out_of_range(on_device, kind, variant, evidence):
    overrides = f"{TOY} experiment=plain ~model.dropout ~model.plateau"
    for key, target in (("data", "Data"), ("model", "Model")):
        overrides += f" {key}._target_=check_cases.{target}"
        overrides += f" +{key}.kind={kind} '+{key}.variant=\"{variant}\"'"
    [finding] = findings_of(on_device, overrides)
    assert finding["kind"] == "bad_values" and evidence in finding["evidence"]


@pytest.mark.parametrize("process", ["cuda"], indirect=True)
@pytest.mark.parametrize("experiment", [*MANY_STEPS, "mnist metrics=f1"])
def test_more_steps_bring_no_more_waits_in_our_lines(on_device, tmp_path, experiment):
    """torchmetrics' F1 does wait in each step, but in its own lines, which are not counted."""
    name, _, extra = experiment.partition(" ")
    line = f"train {tiny(tmp_path, name)} {extra} {LIMITS} trainer.max_epochs=1 test=false"
    line += " logger=none trainer.val_check_interval=null trainer.check_val_every_n_epoch=1"
    if name.startswith("fence"):
        line += " ~callbacks.fence_figures"  # They are drawn at the end, and would only take time.
    elif name == "table":
        line += " data.batch_size=4"
    waits = []
    for steps in (2, 3):
        done = on_device(f"{line} trainer.limit_train_batches={steps} hydra.run.dir={steps}")
        assert column(Run(str(steps)), "step") == [steps]
        waits.append(done.waits)
    assert waits[0] and waits[0] == waits[1]


def break_the_rules():
    """What each set of rules makes of a float64, a copy from a temporary and a bad label."""
    has_float64 = False
    with suppress(TypeError):
        has_float64 = torch.ones(1).to("sim").double().dtype == torch.float64
    copy = torch.ones(1).to("sim", non_blocking=True)
    copied = copy.item()
    with suppress(IndexError, RuntimeError):
        F.cross_entropy(torch.ones(1, 2).to("sim"), torch.tensor([2]).to("sim"))
    has_asserted, state.has_asserted = state.has_asserted, False
    return state.rules, (has_float64, copied, has_asserted)


def test_the_device_enforces_its_rules(process):
    rules, seen = process.submit(break_the_rules).result()
    assert seen == {"cuda": (True, 1, True), "mps": (False, 0, False)}[rules]


def gather_from_the_device():
    values = torch.arange(5).to("sim")
    gathered = [Samples(values, values).gather([3, 1])[0].tolist() for _ in range(250)]
    return gathered, len(pending_sources)


def test_samples_on_the_device_are_gathered_by_the_right_indices(process):
    gathered, kept = process.submit(gather_from_the_device).result()
    assert gathered == [[3, 1]] * 250 and kept <= 100


def draw_inside_and_after_isolation():
    with isolate_rng(torch.device("sim")):
        inside = torch.rand(3, device="sim").tolist()
    return inside, *(torch.rand(3, device="sim").tolist() for _ in range(2))


def test_isolation_restores_the_generator_of_the_device(process):
    inside, after, later = process.submit(draw_inside_and_after_isolation).result()
    assert inside == after != later
