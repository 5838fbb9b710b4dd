"""Process-wide speed settings. Only the command line uses them, and all works without them."""

import atexit
import ctypes
import gc
import mmap
import platform
import sys
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
HEAP = 4 << 30  # address space, not memory: a page counts only once it is used
threads_before: list[int] = []  # what a single-threaded model gave up, for a sweep's next job


def tune_process(model: object = None) -> None:
    """Call it at the start, once torch is imported but has started no threads, and with a model."""
    tune_memory()
    if torch := sys.modules.get("torch"):
        # Adam's averages for dead units decay below 1e-38, where a CPU's arithmetic is slow.
        torch.set_flush_denormal(True)
        if threads_before:
            torch.set_num_threads(threads_before.pop())
        if getattr(model, "single_threaded", False):
            threads_before.append(torch.get_num_threads())
            torch.set_num_threads(1)


@cache
def tune_memory() -> None:
    # Importing torch and Lightning makes a million long-lived objects, which the collector
    # would walk again and again at its default threshold of 700, and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] != "glibc":
        return
    # glibc hands large freed blocks back to the OS, so each step would fault them in afresh.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    libc.mallopt(M_MMAP_MAX, 0)
    # Grow the heap once and ask for huge pages there, so that tensors cost fewer address lookups.
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(HEAP)):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(HEAP), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
