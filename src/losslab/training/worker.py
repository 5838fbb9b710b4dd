"""The program of a worker rank, which `launch.py` starts with the config and the run's folder."""

import json
import logging
import os
import sys
import threading
import traceback

from losslab.console import set_up_logging
from losslab.errors import Diverged, Failure, Pruned, Requeue
from losslab.process import slurm
from losslab.process.speed import tune_memory
from losslab.runs.folder import Run
from losslab.training.outcome import describe


def exit_with_rank_zero() -> None:
    os.read(0, 1)  # returns when the pipe closes, also after SIGKILL
    os._exit(1)


def main() -> None:
    threading.Thread(target=exit_with_rank_zero, daemon=True).start()
    slurm.listen_for_warning()
    set_up_logging()
    logging.disable(logging.INFO)  # rank 0 says the same
    tune_memory()
    from losslab.process.launch import DONE, REPORT_PIPE
    from losslab.training.fit import fit  # after logging is set up, or Lightning adds a handler

    try:
        fit(json.loads(sys.argv[1]), Run(sys.argv[2]), outcome=None)
    except (Diverged, Pruned, Requeue):  # all ranks raise these together, and rank 0 reports
        exit_with_rank_zero()
    except Exception as error:
        if not isinstance(error, Failure):
            traceback.print_exc()
        os.write(int(os.environ[REPORT_PIPE]), describe(error)[:4000].encode(errors="replace"))
        os._exit(1)  # at once: an orderly exit could wait for the other ranks
    os.write(int(os.environ[REPORT_PIPE]), DONE)


if __name__ == "__main__":
    main()
