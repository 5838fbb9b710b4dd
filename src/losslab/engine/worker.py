"""The program of a worker rank, which `launch.py` starts with the config and the run's folder."""

import json
import os
import sys
import threading

from losslab.console import set_up_logging
from losslab.engine.fit import fit
from losslab.engine.speed import tune_memory
from losslab.errors import Failure
from losslab.runs.folder import Run


def exit_with_rank_zero() -> None:
    os.read(0, 1)  # returns when the pipe closes, also after SIGKILL
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_with_rank_zero, daemon=True).start()
    set_up_logging()
    tune_memory()
    try:
        fit(json.loads(sys.argv[1]), Run(sys.argv[2]), outcome=None)
    except Failure:
        sys.exit(1)  # all ranks see the same numbers, and rank 0 reports
