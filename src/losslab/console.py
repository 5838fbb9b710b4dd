"""Logs on standard error, less the libraries' chatter, and text that is safe to print."""

import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path

CHATTER = (
    "💡 Tip",
    "GPU available",
    "TPU available",
    "LOCAL_RANK:",
    "Loading `train_dataloader`",
    "`Trainer.fit` stopped",
    r"`Trainer\(\w+=1(\.0)?\)` was configured",
    "Restor(ing|ed all) states",
    "You are using a CUDA device",  # advice to trade float32 precision for speed
    "Initializing distributed",
    "SLURM auto-requeueing",
    r"-+\ndistributed_backend",
)
HARMLESS_WARNINGS = (
    ".*does not have many workers",  # tensors in memory are fastest with none
    "Checkpoint directory .* exists and is not empty",  # it holds our best.ckpt and last.ckpt
    ".*smaller than the logging interval",  # the history records every epoch regardless
    ".*sync_dist=True",  # the history averages over ranks itself
    ".*You requested to overfit",  # debug=overfit wants the shuffling off
    "No complete tensor found",  # on export, about weights that are not on a CPU, as ours are
    "The `srun` command is available",  # outside a job too
    ".*GPU available but not used",  # trainer=cpu says so
    r".*isinstance\(treespec, LeafSpec\)",  # Lightning's use of a name that torch deprecated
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


def is_news(record: logging.LogRecord) -> bool:
    return not any(re.match(pattern, record.getMessage()) for pattern in CHATTER)


def set_up_logging() -> None:
    root = logging.getLogger()
    if not any(isinstance(handler, StandardError) for handler in root.handlers):
        handler = StandardError(logging.INFO)
        handler.addFilter(is_news)
        root.addHandler(handler)
    logging.getLogger("losslab").setLevel(logging.DEBUG)
    logging.getLogger("hydra").setLevel(logging.INFO)
    logging.captureWarnings(True)
    for pattern in HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", pattern)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.addFilter(is_news)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()


def printable(text: str) -> str:
    """Control characters in a file's or a class's name must not reach the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
