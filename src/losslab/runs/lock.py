"""Keeps a second process out of a folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from losslab.errors import UsageError

LOCK_FILE = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks the folder. The lock ends with the process, and loader workers do not inherit it."""
    with (folder / LOCK_FILE).open("a") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError(f"{folder} is still running in another process") from None
        yield
