"""Tells apart the reasons why a job fails, since a search treats each in its own way."""

from dataclasses import dataclass
from typing import Literal

from losslab.errors import IgnoredOverride, MetricNotLogged, describe


@dataclass
class Fault:
    """Why a job failed. Unlike some exceptions, this can be sent from one process to another."""

    cause: Literal["machine", "setup", "memory", "unknown"]
    message: str


def fault_of(error: Exception) -> Fault:
    import torch

    message = describe(error)
    if isinstance(error, IgnoredOverride):
        advice = (
            "Take that key out of the search's file. To search only the command line's keys, "
            "add hydra.sweeper.params=null"
        )
        return Fault("setup", f"{message}. {advice}")
    if isinstance(error, MetricNotLogged):
        return Fault("setup", message)
    # On a CPU, PyTorch reports a lack of memory as a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in message:
        return Fault("memory", message)
    # losslab and `torch.save` both wrap the OSError of a failed write in an error of their own.
    if any(isinstance(each, OSError) for each in (error, error.__cause__, error.__context__)):
        return Fault("machine", message)
    return Fault("unknown", message)
