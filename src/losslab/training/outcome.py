"""How a run ended: `result.json`, the closing summary and the loggers' last entries."""

import logging
import platform
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from secrets import token_hex
from typing import TYPE_CHECKING

from losslab import __version__
from losslab.config import Config
from losslab.console import logging_to, printable, resume_command
from losslab.curves.findings import Finding, diagnose, too_short
from losslab.curves.history import Axis, Monitor, Row, axis_of, metrics_of
from losslab.errors import Diverged, Failure, Pruned, Requeue, UsageError
from losslab.process import signals, slurm
from losslab.runs.folder import Run

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

log = logging.getLogger(__name__)
STATUSES: dict[type, str] = {Diverged: "diverged", Pruned: "pruned", Requeue: "interrupted"}
PACKAGES = ("torch", "pytorch-lightning", "hydra-core")


class Outcome:
    def __init__(self, run: Run, config: Config, command: str, **provenance: object) -> None:
        self.run, self.config = run, config
        self.trainer: Trainer | None = None
        self.metrics: Row = {}  # of best.ckpt, measured after the fit
        self.cut_short = False  # by `max_time`
        self.axis = axis_of([], config["trainer"].get("val_check_interval"))
        earlier = run.result().get("provenance")
        self.began = time.monotonic() - (earlier["seconds"] if earlier else 0)
        changes = git("status", "--porcelain")
        self.provenance: Config = {
            "command": command,
            "git_commit": git("rev-parse", "HEAD"),
            "git_dirty": None if changes is None else bool(changes),
            "versions": {"python": platform.python_version(), "losslab": __version__}
            | {p: version(p) for p in PACKAGES},
            "device": None,
            "job": slurm.job_id(),
            **provenance,
        }
        if earlier:
            self.provenance = earlier | {"resumed": [*earlier.get("resumed", []), self.provenance]}
        self.provenance.setdefault("id", token_hex(6))  # for a logger that continues its own run

    def start(self, trainer: "Trainer") -> None:
        self.trainer = trainer
        self.provenance["device"] = trainer.strategy.root_device.type
        self.run.save_config(self.config)  # now with what the model took from the data
        self.save("running")

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """However the block ends, the folder then says so."""
        with logging_to(self.run.log):
            log.debug("%s", self.provenance)
            try:
                yield
            except BaseException as error:
                log.debug("The run stopped.", exc_info=True)  # for train.log only
                status = STATUSES.get(type(error), "failed")
                if signals.received or not isinstance(error, Exception):
                    status = "interrupted"
                with suppress(Exception):  # on a full disk, the first error is the one to show
                    self.conclude(status, error)
                signals.stop_if_signalled()
                raise
            if self.cut_short:
                log.info(
                    "Out of time. To go on: %s",
                    resume_command(self.run.path),
                )
            self.conclude("interrupted" if self.cut_short else "finished")

    def save(self, status: str, error: BaseException | None = None) -> Config:
        rows = self.run.history()
        best = Monitor(**self.config["monitor"]).best(rows) if rows else None
        result = {
            "status": status,
            "best_epoch": best and best["epoch"],
            "best_step": best and best["step"],
            "metrics": metrics_of(best) | self.metrics,
            "findings": [asdict(finding) for finding in diagnose(rows, self.axis)],
            "note": too_short(rows, self.axis),
            "error": describe(error) if error and status in ("failed", "diverged") else None,
            "provenance": self.provenance | {"seconds": round(time.monotonic() - self.began, 1)},
        }
        self.run.save_result(result)
        return result

    def conclude(self, status: str, error: BaseException | None = None) -> None:
        result = self.save(status, error)
        if isinstance(error, UsageError):
            return
        if not self.run.chart.exists():
            from losslab.curves.chart import loss_figure
            from losslab.curves.style import save_figure

            figure = loss_figure(self.run.history(), self.config["name"], axis=self.axis)
            save_figure(figure, self.run.chart)
        print(printable(summary(self.run, result, self.axis)), flush=True)
        if self.trainer:
            from losslab.callbacks.loggers import publish

            publish(self.trainer.loggers, self.run, self.config, result, self.axis)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"


def summary(run: Run, result: Config, axis: Axis) -> str:
    lines = [f"{result['status']} after {result['provenance']['seconds']} s"]
    if result["best_epoch"] is not None:
        lines[0] += f", best {axis} {result[f'best_{axis}']}"
        lines.append("  ".join(f"{name} {value:.4g}" for name, value in result["metrics"].items()))
    for finding in result["findings"]:
        lines.append(Finding(**finding).text("\n    "))
    is_stuck = any(each["kind"] in ("diverged", "underfitting") for each in result["findings"])
    if is_stuck and (command := check_command(result["provenance"]["command"])):
        lines.append(f"to look for the cause: {command}")
    if not result["findings"]:
        lines.append(f"curves: {result['note'] or 'no findings'}")
    return "\n  ".join([*lines, f"chart: {run.chart}"])


def check_command(command: str) -> str | None:
    name, verb, *arguments = shlex.split(command)
    kept = [each for each in arguments if not each.startswith(("hydra.", "search="))]
    return shlex.join([name, "check", *kept]) if verb == "train" else None


def git(*arguments: str) -> str | None:
    try:
        output = subprocess.run(["git", *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return output.stdout.strip()
