"""Starts and watches the other ranks, when a run trains in several processes.

Rank 0 is the process that the user started, and it alone writes files. Lightning would start the
other ranks by repeating the command line, which under `-m` repeats the whole sweep. Here they get
the finished config instead. Under torchrun or srun, the ranks exist already.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import ParallelStrategy

from losslab.errors import Diverged, Failure, Pruned, Requeue
from losslab.process import slurm
from losslab.process.environment import environment
from losslab.process.ranks import leave_group

# Each worker has a pipe to rank 0, whose number is in this environment variable. The worker writes
# READY to it when it has started, and then DONE or the text of its error.
REPORT_PIPE = "LOSSLAB_REPORT_PIPE"
READY, DONE = b"<", b">"
GRACE_SECONDS = 3
OnAbort = Callable[[Failure], object]


@contextmanager
def other_ranks(trainer: Trainer, job: object, on_abort: OnAbort) -> Iterator[None]:
    """Runs this machine's other ranks for the length of the block, and sends each of them `job`.

    `on_abort` is called if a worker has died and this process is so stuck that it must be killed.
    """
    strategy = trainer.strategy
    if not isinstance(strategy, ParallelStrategy):
        yield
        return
    cluster = strategy.cluster_environment
    assert cluster is not None
    with environment(), ExitStack() as cleanup:  # The next job of a sweep must start clean.
        workers = []
        if pipe := os.environ.get(REPORT_PIPE):
            os.write(int(pipe), READY)
        else:
            cleanup.callback(drop_group)  # This runs last, as it could hang on a stuck worker.
        if not cluster.creates_processes_externally:
            if slurm.has_one_task_per_node() and trainer.num_nodes > 1:
                node = SLURMEnvironment()
                os.environ |= {"MASTER_ADDR": node.main_address, "MASTER_PORT": str(node.main_port)}
                os.environ["NODE_RANK"] = str(node.node_rank())
            os.environ |= {"MASTER_PORT": str(cluster.main_port), "LOCAL_RANK": "0"}
            for rank in range(1, trainer.num_devices):
                workers.append(Worker(rank, job))
                cleanup.callback(workers[-1].close)
        with watching(workers, on_abort):
            try:
                yield
            except (Diverged, Pruned, Requeue):  # All ranks raise these at the same point.
                strategy.barrier()
                leave_group()
                raise
            strategy.barrier()  # No rank may close a connection that another is still reading.
            leave_group()
            for worker in workers:
                worker.process.wait()


class Worker:
    """Rank 0's handle on another rank's process, which runs training/worker.py."""

    def __init__(self, rank: int, job: object) -> None:
        self.rank, (self.pipe, their_end) = rank, os.pipe()
        variables = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "losslab.training.worker"],
            env=os.environ | variables | {REPORT_PIPE: str(their_end)},
            pass_fds=[their_end],
            stdin=subprocess.PIPE,  # It closes when rank 0 dies, which tells the worker to exit.
            stdout=2,  # Standard output is kept for rank 0's results.
            start_new_session=True,  # Ctrl-C then reaches only rank 0, which ends the others.
        )
        os.close(their_end)
        self.report = b""
        assert self.process.stdin
        self.process.stdin.write(pickle.dumps(job))  # JSON would turn integer keys into text.
        self.process.stdin.flush()

    def wait_until_ready(self) -> bool:
        self.report = os.read(self.pipe, 1)
        os.set_blocking(self.pipe, False)
        return self.report == READY

    def failure(self) -> Failure | None:
        """The worker's error, if it has died."""
        if not (status := self.process.poll()):
            return None
        with suppress(BlockingIOError):
            self.report += os.read(self.pipe, 1 << 16)
        if self.report == READY + DONE:  # torch's threads can crash a process that is exiting.
            return None
        ended = f"killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return Failure(f"rank {self.rank}: {self.report.removeprefix(READY).decode() or ended}")

    def close(self) -> None:
        with self.process, suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # This kills its loader workers too.
        os.close(self.pipe)


@contextmanager
def watching(workers: list[Worker], on_abort: OnAbort) -> Iterator[None]:
    """If a worker dies, ends the block with that worker's error and not a broken connection's."""
    is_over = threading.Event()

    def first_failure() -> Failure | None:
        return next(filter(None, (worker.failure() for worker in workers)), None)

    def watch() -> None:
        while not (failure := first_failure()):
            if is_over.wait(0.1):
                return
        # Rank 0 usually fails by itself now. If not, interrupt it, and if that fails too because
        # it is waiting for the dead rank inside torch, end the process.
        if not is_over.wait(GRACE_SECONDS):
            signal.raise_signal(signal.SIGALRM)
        if not is_over.wait(GRACE_SECONDS):
            print(f"error: {failure}", file=sys.stderr, flush=True)
            on_abort(failure)
            os._exit(failure.exit_status)

    def interrupt(*_: object) -> None:
        raise RuntimeError("another rank has died")

    if not workers:
        yield
        return
    # We wait for the workers here, because Ctrl-C does not work while torch waits for them.
    for worker in workers:
        if not worker.wait_until_ready():
            worker.process.wait()
            raise worker.failure() or Failure(f"rank {worker.rank} did not start")
    handler = signal.signal(signal.SIGALRM, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except RuntimeError as error:  # torch raises this when a connection breaks.
        time.sleep(0.5)  # A process closes its sockets a moment before it has ended.
        if failure := first_failure():
            raise failure from error
        raise
    finally:
        is_over.set()
        watcher.join()
        signal.signal(signal.SIGALRM, handler)
    if failure := first_failure():
        raise failure


def drop_group() -> None:
    """Leaves the group after an error, when the other ranks may be stuck or dead."""
    if (group := torch.distributed.group.WORLD) and torch.distributed.get_backend() == "nccl":
        group.abort()  # `leave_group` alone would wait for the others.
    leave_group()
