"""Training on several processes.

Rank 0 is the process that the user started, and it alone writes files. Lightning would start the
other ranks by repeating the command line, which under `-m` repeats the whole sweep. Here they get
the finished config instead. Under torchrun or srun the ranks exist already.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy

from losslab.config import Config
from losslab.engine.environment import environment
from losslab.errors import Failure
from losslab.runs.folder import Run

READY_PIPE = "LOSSLAB_READY_PIPE"


class WholeValidationDDP(DDPStrategy):
    """Shards only the training data. Each rank validates on all samples.

    Lightning pads validation shards with repeats, and scores rank 0's shard alone unless the module
    asks otherwise. This way any module's means are exact, and all ranks decide alike on them.
    """

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        assert self.lightning_module is not None
        if self.lightning_module.trainer.training:
            return super().distributed_sampler_kwargs
        return {"num_replicas": 1, "rank": 0}


@contextmanager
def worker_ranks(trainer: Trainer, config: Config, run: Run) -> Iterator[None]:
    """Run this machine's other ranks for the length of the block."""
    if pipe := os.environ.pop(READY_PIPE, None):  # this is one of them, and has built its objects
        os.write(int(pipe), b"!")
    with ExitStack() as cleanup:
        if isinstance(trainer.strategy, DDPStrategy):
            cleanup.enter_context(environment())  # a sweep's next job starts clean
            cleanup.callback(leave_group)
            cluster = trainer.strategy.cluster_environment
            assert cluster is not None
            if not cluster.creates_processes_externally:
                os.environ["MASTER_PORT"] = str(cluster.main_port)
                os.environ["LOCAL_RANK"] = "0"
                pipes = [
                    start(rank, config, run, cleanup) for rank in range(1, trainer.num_devices)
                ]
                # Waiting here and not in torch's rendezvous notices a dead rank, and leaves
                # signals working.
                if not all(os.read(ready, 1) for ready in pipes):
                    raise Failure("another rank failed to start; its error is above")
        yield


def start(rank: int, config: Config, run: Run, cleanup: ExitStack) -> int:
    """Returns a pipe on which the rank says that it is ready."""
    ours, theirs = os.pipe()
    cleanup.callback(os.close, ours)
    variables = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.Popen(
        [sys.executable, "-m", "losslab.engine.worker", json.dumps(config), run.path],
        env=os.environ | variables | {READY_PIPE: str(theirs)},
        pass_fds=[theirs],
        stdin=subprocess.PIPE,  # it closes when rank 0 dies
        stdout=2,  # standard output is for rank 0's results
        start_new_session=True,  # Ctrl-C goes to rank 0, which ends the others
    )
    os.close(theirs)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return ours


def leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
