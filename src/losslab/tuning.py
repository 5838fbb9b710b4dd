"""Process-wide speed settings. Only the command line calls this, and all works without it."""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def tune_process() -> None:
    # Importing torch and Lightning makes a million long-lived objects, which the collector
    # would walk again and again at its default threshold of 700.
    gc.set_threshold(100_000)
    # glibc hands large freed blocks back to the OS, so each step would fault them in afresh.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
