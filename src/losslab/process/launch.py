"""Training on several processes.

Rank 0 is the process that the user started, and it alone writes files. Lightning would start the
other ranks by repeating the command line, which under `-m` repeats the whole sweep. Here they get
the finished config instead. Under torchrun or srun the ranks exist already.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import ParallelStrategy

from losslab.config import Config
from losslab.errors import Failure
from losslab.process import slurm
from losslab.process.environment import environment
from losslab.runs.folder import Run
from losslab.training.outcome import Outcome

REPORT_PIPE = "LOSSLAB_REPORT_PIPE"
READY, DONE = b"<", b">"  # a worker writes the first there, and then the second or its error
GRACE = 3  # seconds for rank 0 to stop by itself once a worker has died, and again once told to


@contextmanager
def ranks(trainer: Trainer, config: Config, run: Run, outcome: Outcome | None) -> Iterator[None]:
    """Run this machine's other ranks for the length of the block."""
    strategy = trainer.strategy
    if not isinstance(strategy, ParallelStrategy):
        yield
        return
    cluster = strategy.cluster_environment
    assert cluster is not None
    with environment(), ExitStack() as cleanup:  # a sweep's next job starts clean
        workers = []
        if pipe := os.environ.get(REPORT_PIPE):
            os.write(int(pipe), READY)
        else:
            cleanup.callback(leave_group)  # last, as it could hang on a worker that is stuck
        if not cluster.creates_processes_externally:
            if slurm.has_one_task_a_node() and trainer.num_nodes > 1:
                job = SLURMEnvironment()
                os.environ |= {"MASTER_ADDR": job.main_address, "MASTER_PORT": str(job.main_port)}
                os.environ["NODE_RANK"] = str(job.node_rank())
            os.environ |= {"MASTER_PORT": str(cluster.main_port), "LOCAL_RANK": "0"}
            for rank in range(1, trainer.num_devices):
                workers.append(Worker(rank, config, run))
                cleanup.callback(workers[-1].close)
        with watching(workers, outcome):
            yield
            strategy.barrier()  # so that no rank closes a connection that another still reads
            leave_group()  # under NCCL, all ranks do this together
            for worker in workers:
                worker.process.wait()


class Worker:
    def __init__(self, rank: int, config: Config, run: Run) -> None:
        self.rank, (self.pipe, theirs) = rank, os.pipe()
        variables = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "losslab.training.worker", json.dumps(config), run.path],
            env=os.environ | variables | {REPORT_PIPE: str(theirs)},
            pass_fds=[theirs],
            stdin=subprocess.PIPE,  # it closes when rank 0 dies
            stdout=2,  # standard output is for rank 0's results
            start_new_session=True,  # Ctrl-C goes to rank 0, which ends the others
        )
        os.close(theirs)
        self.report = b""

    def wait_until_ready(self) -> bool:
        self.report = os.read(self.pipe, 1)
        os.set_blocking(self.pipe, False)
        return self.report == READY

    def failure(self) -> Failure | None:
        if not (status := self.process.poll()):
            return None
        with suppress(BlockingIOError):
            self.report += os.read(self.pipe, 1 << 16)
        if self.report == READY + DONE:  # torch's threads can abort an interpreter that is closing
            return None
        ended = f"killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return Failure(f"rank {self.rank}: {self.report.removeprefix(READY).decode() or ended}")

    def close(self) -> None:
        with self.process, suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with its loader workers
        os.close(self.pipe)


@contextmanager
def watching(workers: list[Worker], outcome: Outcome | None) -> Iterator[None]:
    """If a worker dies, the block ends with that worker's error, and not with a broken connection."""
    over = threading.Event()

    def first_failure() -> Failure | None:
        return next(filter(None, (worker.failure() for worker in workers)), None)

    def watch() -> None:
        while not (failure := first_failure()):
            if over.wait(0.1):
                return
        if not over.wait(GRACE):
            signal.raise_signal(signal.SIGALRM)
        if not over.wait(GRACE):  # stuck in a collective, where Python handles no signal
            print(f"error: {failure}", file=sys.stderr, flush=True)
            if outcome:
                outcome.save("failed", failure)
            os._exit(failure.exit_status)

    def stop(*_: object) -> None:
        raise RuntimeError("another rank has died")

    if not workers:
        yield
        return
    # Waiting here and not in torch's rendezvous leaves signals working.
    for worker in workers:
        if not worker.wait_until_ready():
            worker.process.wait()
            raise worker.failure() or Failure(f"rank {worker.rank} did not start")
    handler = signal.signal(signal.SIGALRM, stop)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except RuntimeError as error:  # as torch's are, when a connection breaks
        time.sleep(0.5)  # a process closes its sockets a moment before it has ended
        if failure := first_failure():
            raise failure from error
        raise
    finally:
        over.set()
        watcher.join()
        signal.signal(signal.SIGALRM, handler)
    if failure := first_failure():
        raise failure


def leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
