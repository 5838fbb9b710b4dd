"""A sweep's workers are real processes, which must not outlive it."""

import os
import signal
from contextlib import suppress

import pytest
from helpers import TOY, start, wait_for_epochs

from losslab.runs.folder import Run

pytestmark = pytest.mark.slow


def test_joblib_workers_end_when_the_sweep_is_killed():
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=2"
    process = start(
        f"train -m {TOY} {launcher} seed=0,1 trainer.max_epochs=99999 hydra.sweep.dir=s"
    )
    try:
        for job in ("s/0", "s/1"):
            wait_for_epochs(process, Run(job), 1)
        process.kill()
        process.communicate(timeout=30)  # The output stays open for as long as a worker lives.
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
