"""Errors that reach the user as a short message and an exit status, with no traceback."""


class Failure(Exception):
    exit_status = 1


class UsageError(Failure):
    exit_status = 2


class Diverged(Failure):
    pass


class Pruned(Failure):
    """A search has given up this trial."""


class Requeue(BaseException):
    """SLURM is about to end the job. Like Ctrl-C, this ends a whole sweep."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def missing_extra(text: str) -> str:
    """The install command for the optional dependency that an error's text names, or ""."""
    extras = {name: name for name in ("joblib", "onnx", "optuna", "submitit", "wandb")}
    for package, extra in (extras | {"timm": "pretrained"}).items():
        if package in text:
            return f"the {extra} extra is needed. In the checkout, run: pip install -e '.[{extra}]'"
    return ""
