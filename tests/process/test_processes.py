"""Real processes: signals, kills, several ranks and launchers."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    CRASH,
    TOY,
    assert_same_training,
    column,
    finish,
    start,
    strict_json,
    wait_for_epochs,
)
from PIL import Image
from toy import table

from losslab.runs.folder import Run

pytestmark = pytest.mark.slow


def living(*selection):
    """The ids of the processes that `pgrep` selects, less those that have ended."""
    found = subprocess.run(["pgrep", "-r", "D,R,S", *map(str, selection)], capture_output=True)
    return set(map(int, found.stdout.split()))


def test_a_run_prints_its_results_and_no_library_chatter():
    lines = finish(start(f"train {TOY} hydra.run.dir=run")).splitlines()
    assert [line.split()[0] for line in lines] == [
        "ToyClassifier,",
        "finished",
        "train/loss",
        "baseline,",
        "curves:",
        "chart:",
    ]


def test_twenty_kills_damage_nothing_and_change_nothing():
    overrides = "trainer.max_epochs=240 scheduler=one_cycle model.width=64"
    run, chance = Run("killed"), random.Random(0)
    process = start(f"train {TOY} {overrides} hydra.run.dir=killed")
    for kill in range(20):
        wait_for_epochs(process, run, len(run.history()) + 2)
        if kill % 2:
            time.sleep(chance.uniform(0, 0.03))
        else:  # during a write
            while not list(run.path.glob("checkpoints/.*.partial")):
                assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        strict_json(run.result_file.read_text())
        assert column(run, "epoch") == list(range(len(run.history())))
        assert torch.load(run.best)["epoch"] <= torch.load(run.last)["epoch"]
        Image.open(run.chart).load()
        process = start("resume killed")
    finish(process)
    finish(start(f"train {TOY} {overrides} hydra.run.dir=whole"))
    assert_same_training(run, Run("whole"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("overrides", ["data.num_workers=2", "trainer=ddp_cpu"])
def test_a_signal_interrupts_the_run_and_leaves_no_process(cli, number, overrides):
    run = Run("run")
    process = start(f"train {TOY} {overrides} trainer.max_epochs=99999 hydra.run.dir=run")
    wait_for_epochs(process, run, 2)
    assert "still running" in cli("resume run", status=2).err
    children = living("-P", process.pid)
    os.killpg(process.pid, number)
    finish(process, 128 + number)
    assert run.result()["status"] == "interrupted"
    assert not living("-s", process.pid) and not children & living("python")


def test_two_ranks_resume_to_the_same_bits(cli, train):
    overrides = "trainer=ddp_cpu trainer.max_epochs=4 scheduler=one_cycle"
    reference = train(overrides, folder="reference")
    run = train(f"{overrides} {CRASH}", status=1)
    cli("resume run")
    assert_same_training(run, reference)
    assert column(run, "step") == [4, 8, 12, 16]  # 25 samples a rank, in batches of 8


def test_two_ranks_score_a_plain_loader_as_lightning_pads_it(train):
    two = train("experiment=plain model.lr=0 trainer=ddp_cpu")
    for stage, (_, y) in {"val": table(11, 1), "test": table(7, 2)}.items():
        padded = torch.cat([y, y[:1]]).mean().item()
        assert two.result()["metrics"][f"{stage}/target"] == pytest.approx(padded)
    assert column(two, "train/target") == pytest.approx([table(22, 0)[1].mean().item()] * 3)
    assert column(two, "step") == [2, 4, 6]  # sharded, or there would be three an epoch


def test_two_ranks_diverge_together(train):
    run = train("experiment=plain model.lr=1e9 trainer=ddp_cpu", status=1)
    assert run.result()["status"] == "diverged"


def test_a_sweep_on_two_ranks_has_one_folder_a_job(cli):
    cli(f"train -m {TOY} trainer=ddp_cpu seed=0,1")
    runs = [Run(path.parent) for path in Path("logs").rglob("result.json")]
    assert sorted(run.config()["seed"] for run in runs) == [0, 1]
    assert all(column(run, "step") == [4, 8, 12] for run in runs)


def test_two_nodes_under_torchrun_share_one_folder():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    line = f"train {TOY} trainer=ddp_cpu trainer.devices=1 trainer.num_nodes=2"
    for node in [start(line, f"{torchrun} --node-rank {rank}".split()) for rank in (0, 1)]:
        finish(node)
    [folder] = Path("logs/toy").iterdir()
    assert column(Run(folder), "step") == [4, 8, 12]


def test_a_search_runs_its_trials_side_by_side():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    pytest.importorskip("optuna")
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=2 hydra.sweeper.n_jobs=2"
    search = "search=optuna hydra.sweeper.n_trials=6 hydra.sweep.dir=sweep"
    assert "Best of 6 trials" in finish(start(f"train {TOY} {launcher} {search}"))
    assert {Run(f"sweep/{n}").result()["status"] for n in range(6)} == {"finished", "pruned"}


def test_joblib_runs_jobs_with_loader_workers():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=2"
    finish(start(f"train -m {TOY} {launcher} data.num_workers=1 seed=0,1 hydra.sweep.dir=sweep"))
    assert "\n1,2," in Path("sweep/summary.csv").read_text()  # rank 1, n = 2


def test_a_job_that_submitit_requeues_continues_from_its_checkpoint(train):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    overrides, run = "trainer.max_epochs=60", Run("sweep/0")
    process = start(
        f"train -m {TOY} {overrides} hydra/launcher=submitit_local hydra.sweep.dir=sweep"
    )
    wait_for_epochs(process, run, 3)
    [task] = living(
        "-f", f"submitit.core._submit {Path('sweep').resolve()}|submitit.core._submit sweep"
    )
    os.kill(task, signal.SIGUSR2)  # what SLURM sends before it takes the node away
    finish(process)
    assert len(run.result()["provenance"]["resumed"]) == 1
    assert run.log.read_text().count("epoch 0 ") == 1
    assert_same_training(run, train(overrides))


def test_wandb_gets_a_run_for_each_job_and_continues_it(monkeypatch, tmp_path):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("HOME", str(tmp_path))
    loggers = "logger=[tensorboard,wandb] logger.wandb.offline=true"
    finish(start(f"train -m {TOY} {loggers} seed=0,1 hydra.sweep.dir=sweep"))
    finish(start("resume sweep/1 trainer.max_epochs=4"))
    records = [sorted(Path("sweep", job).glob("wandb/offline-run-*/*.wandb")) for job in "01"]
    [first], [second, resumed] = records
    assert first.name != second.name == resumed.name  # a file is named by its run's id
    for record in (first, second, resumed):
        assert all(name in record.read_bytes() for name in (b"train/loss", b"best/val/loss"))
    assert Run("sweep/0").event_files()


def test_a_compiled_model_loads_without_compilation(cli, train):
    run = train("experiment=toy_table model._target_=toy.NotesCompilation compile=true")
    assert list(torch.load(run.best)["state_dict"]) == ["net.weight", "net.bias"]
    cli("resume run compile=false trainer.max_epochs=4")
    assert [loss > 1000 for loss in column(run, "train/loss")] == [True, True, True, False]


@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_an_export_runs_in_a_process_without_losslab(cli, classifier, form):
    from toy import ToyClassifier

    if form == "onnx":
        pytest.importorskip("onnxruntime")
    cli(f"export classifier --format {form}")
    model = ToyClassifier.load_from_checkpoint(classifier.best, map_location="cpu").eval()
    inputs = [torch.rand(count, 1, 8, 8) for count in (1, 5)]
    torch.save([(x, model(x).detach()) for x in inputs], "expected.pt")
    load = {
        "pt2": "f = torch.export.load('classifier/model.pt2').module()",
        "onnx": "import onnxruntime; s = onnxruntime.InferenceSession('classifier/model.onnx'); "
        "f = lambda x: torch.tensor(s.run(None, {'input': x.numpy()})[0])",
    }
    script = (
        f"import sys, torch; sys.modules['losslab'] = sys.modules['toy'] = None; {load[form]}\n"
        "for x, y in torch.load('expected.pt'): assert (f(x) - y).abs().max() < 1e-5"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_file_that_is_left_open_is_flushed_at_exit():
    line = f"train {TOY} +callbacks.own._target_=toy.LeavesAFileOpen"
    finish(start(f"{line} hydra.run.dir=run test=false"))
    finish(start("evaluate run"))
    finish(start(f"{line} -m seed=0,1"))
    assert Path("fit").read_text() == Path("test").read_text() == "kept " * 3
