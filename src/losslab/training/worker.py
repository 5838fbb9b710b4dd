"""The program of each rank other than rank 0. process/launch.py starts it."""

import logging
import os
import pickle
import sys
import threading
import traceback

from losslab.console import set_up_logging
from losslab.errors import Diverged, Failure, Pruned, Requeue, describe
from losslab.process import slurm
from losslab.process.speed import tune_memory


def exit_with_rank_zero() -> None:
    os.read(0, 1)  # This returns when rank 0's end of the pipe closes, even after SIGKILL.
    os._exit(1)


def main() -> None:
    config, run = pickle.load(sys.stdin.buffer)
    threading.Thread(target=exit_with_rank_zero, daemon=True).start()
    slurm.listen_for_warning()
    set_up_logging()
    logging.disable(logging.INFO)  # Rank 0 prints the same messages.
    tune_memory()
    # Lightning adds a log handler of its own if it is imported before logging is set up.
    from losslab.process.launch import DONE, REPORT_PIPE
    from losslab.training.fit import fit

    try:
        fit(config, run, outcome=None)
    except (Diverged, Pruned, Requeue):  # All ranks raise these together, and rank 0 reports them.
        exit_with_rank_zero()
    except Exception as error:
        if not isinstance(error, Failure):
            traceback.print_exc()
        os.write(int(os.environ[REPORT_PIPE]), describe(error)[:4000].encode(errors="replace"))
        os._exit(1)  # An orderly exit could wait for the other ranks for ever.
    os.write(int(os.environ[REPORT_PIPE]), DONE)


if __name__ == "__main__":
    main()
