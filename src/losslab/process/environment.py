"""Environment variables: which rank this process is, and changes that do not outlast a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def is_rank_zero() -> bool:
    """False for the processes that torchrun or srun start beside the first."""
    if "TORCHELASTIC_RUN_ID" in os.environ:  # torchrun numbers the nodes in an order of its own.
        return os.environ.get("RANK", "0") == "0"
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "NODE_RANK", "SLURM_PROCID"))


def is_one_of_several() -> bool:
    """Whether torchrun or srun has started other processes with this command."""
    return any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Sets variables for the length of the block, and then undoes the block's own changes too."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
