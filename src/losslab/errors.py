"""Errors that reach the user as a short message and an exit status, with no traceback."""

from typing import Any

# The extra that installs each optional package.
EXTRAS = {name: name for name in ("joblib", "onnx", "optuna", "submitit", "wandb")}
EXTRAS |= {"timm": "pretrained", "openpyxl": "tables", "pyarrow": "tables", "xlrd": "tables"}


class Failure(Exception):
    exit_status = 1


class UsageError(Failure):
    """The command or the config is wrong."""

    exit_status = 2


class IgnoredOverride(UsageError):
    """An override would have no effect on this model."""


class MetricNotLogged(UsageError):
    """`monitor.metric` names nothing that the model logs."""


class Diverged(Failure):
    """The loss or the weights are no longer finite."""


class Pruned(Failure):
    """A search has given up this trial."""


class Requeue(BaseException):
    """SLURM is about to end the job. Like Ctrl-C, this ends a whole sweep."""


class SweepRequested(BaseException):
    """The `train` command turns out to be a sweep. Hydra would swallow an ordinary Exception."""

    def __init__(self, config: Any) -> None:
        self.config = config


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"


def missing_extra(text: str) -> str:
    """How to install the optional package that a library's error names, or "" if it names none."""
    for package, extra in EXTRAS.items():
        if package in text:
            return f"the {extra} extra is needed. In the checkout, run: pip install -e '.[{extra}]'"
    return ""
