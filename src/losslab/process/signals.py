"""Ctrl-C and SIGTERM end the process at once, with status 130 and 143.

Nothing is saved on a signal: the last checkpoint is all that `resume` needs.
"""

import signal
from types import FrameType

from losslab.process import slurm

received: list[int] = []


def install() -> None:
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    slurm.listen_for_warning()


def stop(number: int, frame: FrameType | None) -> None:
    received.append(number)
    if hasattr(signal, "SIGCHLD"):  # Windows has none.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Loader workers die too, which is no error.
    stop_if_signalled()


def stop_if_signalled() -> None:
    """Exits if a signal has come. It is called again later, as the first SystemExit can be lost.

    Python discards an exception that is raised while a `__del__` method is running.
    """
    if received:
        raise SystemExit(128 + received[0])
