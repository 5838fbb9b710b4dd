"""Logging to standard error and to train.log, without the libraries' routine messages."""

import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path

ROUTINE_MESSAGES = (
    "💡 Tip",
    "GPU available",
    "TPU available",
    "LOCAL_RANK:",
    "Loading `train_dataloader`",
    "`Trainer.fit` stopped",
    r"`Trainer\(\w+=1(\.0)?\)` was configured",
    "Restor(ing|ed all) states",
    "You are using a CUDA device",  # It advises trading float32 precision for speed.
    "Initializing distributed",
    "SLURM auto-requeueing",
    r"-+\ndistributed_backend",
)
HARMLESS_WARNINGS = (
    ".*does not have many workers",  # Tensors in memory load fastest with none.
    "Checkpoint directory .* exists and is not empty",  # It holds best.ckpt and last.ckpt.
    ".*smaller than the logging interval",  # The history records every epoch regardless.
    ".*sync_dist=True",  # The history merges the ranks' values itself.
    ".*You requested to overfit",  # debug=overfit turns shuffling off on purpose.
    "No complete tensor found",  # It concerns exported weights that are not on a CPU.
    "The `srun` command is available",  # Lightning says so even outside a SLURM job.
    ".*GPU available but not used",  # The user has asked for that with trainer=cpu.
    r".*isinstance\(treespec, LeafSpec\)",  # Lightning uses a name that torch has deprecated.
)


def program() -> str:
    """The command's name: "losslab", or that of a fork whose own command was called."""
    path = Path(sys.argv[0])
    name = path.parent.name if path.stem == "__main__" else path.stem
    is_own = name != "losslab" and entry_points(name=name, value="losslab.cli:main")
    return name if is_own else "losslab"


def resume_command(folder: Path) -> str:
    return shlex.join([program(), "resume", str(folder)])


class StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks sys.stderr up each time, because the progress bar replaces it while it runs.
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(label + printable(record.getMessage().rstrip()), file=sys.stderr, flush=True)


def is_worth_showing(record: logging.LogRecord) -> bool:
    return not any(re.match(pattern, record.getMessage()) for pattern in ROUTINE_MESSAGES)


def set_up_logging() -> None:
    root = logging.getLogger()
    if not any(isinstance(handler, StandardError) for handler in root.handlers):
        handler = StandardError(logging.INFO)
        handler.addFilter(is_worth_showing)
        root.addHandler(handler)
    logging.getLogger("losslab").setLevel(logging.DEBUG)
    logging.getLogger("hydra").setLevel(logging.INFO)
    logging.captureWarnings(True)
    for pattern in HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", pattern)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Also writes the log to a file, for the length of the block."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(is_worth_showing)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()


def printable(text: str) -> str:
    """The text with control characters escaped, so that a file's name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
