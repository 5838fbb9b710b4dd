"""SLURM: which job this is, the signal that warns of its time limit, and requeueing."""

import logging
import os
import signal
import subprocess
from threading import Event

from losslab.errors import Failure

log = logging.getLogger(__name__)
warned = Event()


def job_id() -> str | None:
    """One task of an array has the array's own SLURM_JOB_ID, which would requeue all its tasks."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def is_restarted() -> bool:
    return bool(job_id()) and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def has_one_task_per_node() -> bool:
    tasks, nodes = os.environ.get("SLURM_NTASKS"), os.environ.get("SLURM_NNODES", "1")
    return tasks == nodes and "TORCHELASTIC_RUN_ID" not in os.environ


def listen_for_warning() -> None:
    """Handles SIGUSR1. That also keeps out Lightning's handler, which writes `hpc_ckpt` files."""
    if job_id():
        signal.signal(signal.SIGUSR1, lambda *_: warned.set())


def requeue() -> None:
    log.info("Saved. Requeueing job %s", job_id())
    done = subprocess.run(["scontrol", "requeue", str(job_id())], capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"scontrol could not requeue the job: {done.stderr.strip()}")
