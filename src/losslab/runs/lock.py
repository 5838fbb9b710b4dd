"""Keeps a second process out of a folder, and tells whether one is working there."""

import errno
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from losslab.errors import UsageError, require
from losslab.process import slurm

LOCK_FILE = ".lock"
# Lustre without `flock` and NFS without `lockd` answer with one of these.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
# A process must not open its own lock file again, because closing it would release the lock.
held: set[Path] = set()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks the folder. The lock ends with the process, and loader workers do not inherit it.

    On a file system without locks, the file names its owner instead.
    """
    path = folder.resolve() / LOCK_FILE
    with path.open("a+") as file:
        try:
            take_lock(file)
        except (BlockingIOError, PermissionError):
            raise UsageError(f"{folder} is still running in another process") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            advice = f"This file system has no locks. If that process has ended, delete {path}"
            require(not owner_may_be_alive(file), f"{folder} may still be running. {advice}")
            file.truncate(0)
            owner = {"host": socket.gethostname(), "pid": os.getpid(), "job": slurm.job_id()}
            print(json.dumps(owner), file=file, flush=True)
        held.add(path)
        try:
            yield
        finally:
            held.discard(path)
            file.truncate(0)


def take_lock(file: IO[str]) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_locked(folder: Path) -> bool:
    path = folder.resolve() / LOCK_FILE
    if path in held or not path.exists():
        return path in held
    with path.open() as file:
        try:
            if sys.platform == "win32":
                take_lock(file)  # Closing the file releases it.
            else:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        return owner_may_be_alive(file)


def owner_may_be_alive(file: IO[str]) -> bool:
    """Whether the file names a process that is running, or that this machine cannot see."""
    file.seek(0)
    if not (text := file.read()).endswith("\n"):
        return False
    owner = json.loads(text)
    if owner["host"] != socket.gethostname() or sys.platform == "win32":
        return not (slurm.is_restarted() and owner["job"] == slurm.job_id())
    try:
        os.kill(owner["pid"], 0)  # Signal 0 only asks whether the process exists.
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
