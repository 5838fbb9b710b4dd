"""Process-wide speed settings. Only the command line uses them, and all works without them."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Protocol, runtime_checkable

from packaging.version import Version

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
MB = 1 << 20


@runtime_checkable
class ChoosesThreads(Protocol):
    single_threaded: bool  # for a model so small that sharing out its work costs more than it saves


def tune_memory() -> None:
    # Importing torch and Lightning makes a million long-lived objects, which the collector
    # would walk again and again at its default threshold of 700.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        # The allocator hands large freed blocks back to the OS, so that each step faults them in
        # afresh. Let it reuse blocks of up to 32 MB, and keep up to 256 MB free for them.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MB)
        libc.mallopt(M_TRIM_THRESHOLD, 256 * MB)


@cache
def freeze_imports() -> None:
    """Spares the libraries' objects from collection, which takes most of a second at exit.

    Call it before the user's code is imported: a frozen object's open files may never be flushed.
    """
    triton = getattr(sys.modules.get("triton"), "__version__", "0")
    if Version(triton) < Version("3.9"):  # later ones list each object that was not freed
        gc.collect()  # dead tracebacks would keep their callers' variables for ever
        gc.freeze()


@contextmanager
def files_kept() -> Iterator[None]:
    """For a block whose callbacks may leave a file open, and which still holds them at its end.

    Python closes a file in a cycle before it flushes the buffer, unless the file has lived through a
    collection. At our threshold, none may have come.
    """
    try:
        yield
    finally:
        gc.collect(1)


def flush_denormals() -> None:
    """Adam's averages for dead units decay below 1e-38, where a CPU's arithmetic is slow.

    Threads inherit the setting, so it must come before torch starts any.
    """
    import torch  # not at the top: --help and report run without it

    torch.set_flush_denormal(True)


@contextmanager
def threads_for(model: object) -> Iterator[None]:
    """Restores the thread count, which DDP changes too, for a sweep's next job."""
    import torch

    before = torch.get_num_threads()
    if isinstance(model, ChoosesThreads) and model.single_threaded:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
