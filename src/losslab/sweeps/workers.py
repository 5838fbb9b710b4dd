"""Ends a joblib worker when the sweep that started it is killed."""

import os
import sys
import threading
import time
from functools import cache


@cache  # A worker runs many jobs, and needs only one thread for this.
def exit_with_parent(parent: int) -> None:
    """Without this, a worker would go on training, and keep its job's folder locked."""

    def watch() -> None:
        while os.getppid() == parent:  # A process gets a new parent when its own has ended.
            time.sleep(0.5)
        os._exit(1)

    if sys.platform != "win32" and os.getpid() != parent:
        threading.Thread(target=watch, daemon=True).start()
