"""Settings of the whole process that make training faster. Everything works without them."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from packaging.version import Version

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
OMP_PAUSE_SOFT = 1  # From omp.h.
MB = 1 << 20


def tune_memory() -> None:
    # Importing torch and Lightning makes a million long-lived objects, which the garbage collector
    # would walk again and again at its default threshold of 700.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        # The allocator returns large freed blocks to the system, so each step has to get them
        # afresh. Let it reuse blocks of up to 32 MB, and keep up to 256 MB free for them.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MB)
        libc.mallopt(M_TRIM_THRESHOLD, 256 * MB)


@cache
def freeze_imports() -> None:
    """Hides the libraries' objects from the garbage collector, which saves a second at exit.

    Call it before the user's code is imported: a frozen object's open files may never be flushed.
    """
    triton = getattr(sys.modules.get("triton"), "__version__", "0")
    if Version(triton) < Version("3.9"):  # Later versions print every object that was not freed.
        gc.collect()  # Otherwise dead tracebacks would be frozen, with all that they refer to.
        gc.freeze()


@contextmanager
def speed_settings(model: object, flush_denormals: bool) -> Iterator[None]:
    """Applies the settings that the model and the config ask for, and undoes them afterwards."""
    import torch  # Imported here because --help and `report` run without it.

    threads = torch.get_num_threads()  # DDP changes this too.
    if getattr(model, "single_threaded", False) is True:
        torch.set_num_threads(1)
    if flush_denormals:
        set_flush_denormals(True)
    try:
        yield
    finally:
        if flush_denormals:
            set_flush_denormals(False)
        torch.set_num_threads(threads)
        # A callback may leave a file open. If the file has never been through a collection, as
        # our high threshold allows, Python closes it at exit without flushing it.
        gc.collect(1)


def set_flush_denormals(on: bool) -> None:
    """Makes the CPU treat numbers below 1e-38 as zero, as its arithmetic on them is slow."""
    import torch

    torch.set_flush_denormal(on)
    # That sets only this thread. End torch's worker threads, so that new ones inherit the setting.
    if sys.platform == "linux":
        with suppress(AttributeError):  # This torch was built without OpenMP.
            ctypes.CDLL(None).omp_pause_resource_all(OMP_PAUSE_SOFT)
