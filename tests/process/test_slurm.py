"""SLURM by its environment and a stand-in `scontrol`."""

import os
import signal
from pathlib import Path

import pytest
from helpers import TOY, assert_same_training, column, finish, start, wait_for_epochs

from losslab.runs.folder import Run

pytestmark = pytest.mark.slow
JOB = {"JOB_ID": "4242", "JOB_NAME": "job.sbatch", "NTASKS": "1", "NNODES": "1", "PROCID": "0"}


def start_job(line, restarts=0):
    scontrol = Path("bin/scontrol").resolve()
    scontrol.parent.mkdir(exist_ok=True)
    scontrol.write_text('#!/bin/sh\necho "$@" >> scontrol.log\n')
    scontrol.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (JOB | {"RESTART_COUNT": str(restarts)}).items():
            patch.setenv(f"SLURM_{name}", value)
        patch.setenv("PATH", str(scontrol.parent), prepend=os.pathsep)
        return start(line)


@pytest.mark.parametrize(
    ("overrides", "pattern", "steps"),
    [("trainer=ddp_cpu", "toy/*job4242*", 4), ("seed=1,2 -m", "sweeps/*job4242*/0", 7)],
)
def test_a_warned_job_saves_requeues_and_goes_on_in_its_folder(train, overrides, pattern, steps):
    line = f"train {TOY} trainer.max_epochs=30 {overrides}"
    process = start_job(line)
    while not (found := list(Path("logs").glob(pattern))):
        assert process.poll() is None, process.communicate()
    run = Run(found[0])
    wait_for_epochs(process, run, 2)
    process.send_signal(signal.SIGUSR1)
    finish(process)
    assert len(list(Path("logs").rglob("result.json"))) == 1  # a sweep starts no further job
    assert Path("scontrol.log").read_text() == "requeue 4242\n"
    assert run.result()["status"] == "interrupted" and not list(Path().rglob("hpc_ckpt*"))

    finish(start_job(line, restarts=1))
    assert list(Path("logs").glob(pattern)) == found
    assert column(run, "step")[0] == steps  # one task uses both of its devices
    assert run.log.read_text().count("epoch 0 ") == 1
    assert_same_training(run, train(f"trainer.max_epochs=30 {overrides.removesuffix(',2 -m')}"))
