"""Training on several processes.

Rank 0 is the process that the user started, and it alone writes files. Lightning would start the
other ranks by repeating the command line, which under `-m` repeats the whole sweep. Here they get
the finished config instead. Under torchrun or srun the ranks exist already.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy

from losslab.errors import Failure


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
def other_ranks(trainer: Trainer, job: dict[str, Any]) -> Iterator[None]:
    """Run this machine's other ranks for the length of the block. `job` is what `follow` takes."""
    with ExitStack() as cleanup:
        if isinstance(trainer.strategy, DDPStrategy):
            cleanup.enter_context(patch.dict(os.environ))  # a sweep's next job starts clean
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            cleanup.callback(leave_group)
            cluster = trainer.strategy.cluster_environment
            assert cluster is not None
            if not cluster.creates_processes_externally:
                os.environ["MASTER_PORT"] = str(cluster.main_port)
                os.environ["LOCAL_RANK"] = "0"
                start(trainer.num_devices, job, cleanup)
        yield


def start(count: int, job: dict[str, Any], cleanup: ExitStack) -> None:
    ranks = []
    for rank in range(1, count):
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps(job)],
            env=os.environ | {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C goes to rank 0, which ends the others
        )
        ranks.append(cleanup.enter_context(process))
        cleanup.callback(process.kill)
    # Waiting here and not in torch's rendezvous notices a dead rank, and leaves signals working.
    for process in ranks:
        if not (process.stdout and process.stdout.readline()):
            raise Failure("another rank failed to start; its error is above")


def leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def main() -> None:
    from losslab.console import set_up_logging
    from losslab.engine.fit import follow

    def exit_with_rank_zero() -> None:
        os.read(0, 1)  # returns when the pipe closes, also after SIGKILL
        os._exit(1)

    def say_ready() -> None:
        os.write(pipe, b"ready\n")

    pipe = os.dup(1)
    os.dup2(2, 1)  # nobody reads the pipe later, so a user's print() must not fill it
    threading.Thread(target=exit_with_rank_zero, daemon=True).start()
    set_up_logging()
    try:
        follow(**json.loads(sys.argv[1]), ready=say_ready)
    except Failure:
        sys.exit(1)  # all ranks see the same numbers, and rank 0 reports


if __name__ == "__main__":
    main()
