"""One-process runs under Windows' rules. The macOS and Windows jobs of the workflow run this file."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import column

from losslab.process import signals, slurm
from losslab.process.environment import is_rank_zero


@pytest.fixture(autouse=True)
def viewed(monkeypatch):
    """Open files cannot be deleted or replaced. Paths added to the result count as open too."""
    names = set()

    def require_closed(path):
        opened = {os.path.realpath(each) for each in Path("/proc/self/fd").glob("*")}
        if path.exists() and (os.path.realpath(path) in opened or path.name in names):
            raise PermissionError(13, "another process is using the file", str(path))

    unlink, replace = Path.unlink, Path.replace
    monkeypatch.setattr(Path, "unlink", lambda a, **more: require_closed(a) or unlink(a, **more))
    monkeypatch.setattr(Path, "replace", lambda a, b: require_closed(b) or replace(a, b))
    return names


def test_a_run_trains_and_resumes_while_a_viewer_has_its_chart(cli, train, viewed):
    viewed.add("loss.png")
    run = train()
    with pytest.warns(UserWarning, match="loss.png is out of date"):
        cli("resume run trainer.max_epochs=4")
    assert column(run, "epoch") == [0, 1, 2, 3] and run.status() == "finished"


@pytest.mark.parametrize("mistake", ["optimizer.lr=-1", "monitor.metric=val/none"])
def test_a_refused_run_shows_its_own_error_and_leaves_no_folder(train, mistake):
    run = train(mistake, status=2)
    assert "using the file" not in run.output.err and not run.path.exists()


def test_ctrl_c_needs_no_sigchld(monkeypatch):
    monkeypatch.delattr("signal.SIGCHLD", raising=False)
    monkeypatch.setattr(signals, "received", [])
    with pytest.raises(SystemExit, match="130"):
        signals.stop(2, None)


def test_several_ranks_are_refused_on_windows(train, monkeypatch):
    monkeypatch.setattr("losslab.training.fit.sys", type("Windows", (), {"platform": "win32"}))
    assert "only one rank" in train("trainer=ddp_cpu", status=2).output.err


def test_output_is_utf_8_under_any_code_page():
    Path("損失.csv").write_text("epoch,loss,val_loss\n0,2,3\n1,1,2\n")
    command = [sys.executable, *shlex.split("-m losslab report 損失.csv")]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert "損失" in done.stdout.decode()


def test_an_array_task_is_a_job_of_its_own(monkeypatch):
    for name, value in {"JOB_ID": "70", "ARRAY_JOB_ID": "70", "ARRAY_TASK_ID": "3"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert slurm.job_id() == "70_3"


@pytest.mark.parametrize(("rank", "task"), [("0", "1"), ("1", "0")])
def test_under_srun_torchrun_the_rank_is_torchruns(monkeypatch, rank, task):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "RANK": rank, "SLURM_PROCID": task}.items():
        monkeypatch.setenv(name, value)
    assert is_rank_zero() == (rank == "0")
