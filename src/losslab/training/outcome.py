"""Records how a run has ended: result.json, the closing summary and the loggers' last entries."""

import logging
import os
import platform
import shlex
import subprocess
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from secrets import token_hex
from typing import TYPE_CHECKING, Any, NamedTuple

from losslab import __version__
from losslab.config import RunConfig
from losslab.console import logging_to, printable, resume_command
from losslab.curves.findings import Finding, diagnose, too_short
from losslab.curves.history import Axis, Monitor, Row, axis_of, metrics_of
from losslab.errors import Diverged, Pruned, Requeue, UsageError, describe
from losslab.process import signals, slurm
from losslab.runs import code
from losslab.runs.backup import Backup
from losslab.runs.folder import Result, Run

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

log = logging.getLogger(__name__)
STATUS_AFTER: dict[type, str] = {Diverged: "diverged", Pruned: "pruned", Requeue: "interrupted"}
PACKAGES = ("torch", "pytorch-lightning", "hydra-core")


class FitResult(NamedTuple):
    metrics: Row  # Those that were measured on best.ckpt after the fit.
    baseline: Row
    ran_out_of_time: bool
    revalidated: bool  # Whether `metrics` has validation's too.


class Outcome:
    """Rank 0's record of one session of training, from its start to its end."""

    def __init__(self, run: Run, config: RunConfig, command: str, **more: Any) -> None:
        self.run, self.config = run, config
        self.trainer: Trainer | None = None
        self.axis = axis_of([], config["trainer"].get("val_check_interval"))
        self.session = self.provenance = provenance_of(command) | more
        self.before = Backup(run)
        earlier = self.before.result.get("provenance")
        self.began = time.monotonic() - (earlier["seconds"] if earlier else 0)
        if earlier:
            self.provenance = earlier | {"resumed": [*earlier.get("resumed", []), self.provenance]}
        self.has_new_code = False
        limits = [each["trainer"].get("limit_test_batches") for each in (config, run.config())]
        self.has_same_test = limits[0] == limits[1]
        self.provenance.setdefault("id", token_hex(6))  # W&B continues a run by this id.

    def start(self, config: RunConfig, trainer: "Trainer") -> None:
        """Marks the run as running, and saves the config that `fit` has completed."""
        # A resume may have adapted the trainer's settings to this machine, which must not last.
        config = config | {"trainer": self.config["trainer"]}
        self.config, self.trainer = config, trainer
        self.session["device"] = trainer.strategy.root_device.type
        self.provenance["device"] = self.provenance.get("device") or self.session["device"]
        self.run.save_config(config)
        self.start_code_version()
        self.save("running")

    def start_code_version(self) -> None:
        """Begins a new record of the code, unless the run has one that is still true."""
        import torch

        from losslab.runs.checkpoint_files import duplicate

        self.provenance.setdefault("threads", torch.get_num_threads())
        versions = self.provenance.get("code", [])
        if not self.run.last.exists():
            versions = []  # The run starts from nothing, so any earlier code has left no trace.
            self.run.save_packages(code.installed_packages())
        elif not (versions and (changed := code.changed_since(versions[-1]))):
            return
        else:
            log.warning(
                "This goes on with today's %s, and records both versions", ", ".join(changed)
            )
            self.has_new_code = True
            if self.run.best.exists():  # The new version's first row will replace it.
                duplicate(self.run.best, self.run.best.with_stem(f"best.code{len(versions)}"))
        self.provenance["code"] = [*versions, {}]

    def finish(self, fitted: FitResult) -> None:
        if fitted.ran_out_of_time:
            log.info("Out of time. To go on: %s", resume_command(self.run.path))
        status = "interrupted" if fitted.ran_out_of_time else "finished"
        self.announce(self.save(status, fitted=fitted))

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Copies the block's log to train.log. If the block raises, result.json says why."""
        with logging_to(self.run.log):
            log.debug("%s", self.provenance)
            try:
                yield
            except BaseException as error:
                log.debug("The run stopped.", exc_info=True)  # DEBUG goes only to train.log.
                status = STATUS_AFTER.get(type(error), "failed")
                if signals.received or not isinstance(error, Exception):
                    status = "interrupted"
                with suppress(Exception):  # On a full disk, the first error is the one to show.
                    self.record_error(status, error)
                signals.stop_if_signalled()
                raise

    def record_error(self, status: str, error: BaseException) -> None:
        """A resume that has saved nothing leaves the run as it was, if finished or if refused."""
        is_refused, earlier = isinstance(error, UsageError), self.before.result
        if self.before.is_current() and (is_refused or earlier["status"] == "finished"):
            self.before.restore()
            self.config = self.run.config()
            self.close_loggers(earlier | {"metrics": numbers_in(earlier["metrics"])})
            log.info("%s is as it was before this command", self.run.path)
        elif is_refused:
            self.save(status, error)
        else:
            self.announce(self.save(status, error))

    def save(
        self, status: str, error: BaseException | None = None, fitted: FitResult | None = None
    ) -> Result:
        if self.trainer and (versions := self.provenance.get("code")):  # Imports may come late.
            latest = code.save_code(self.run.code_folder(len(versions)), versions[-1])
            self.provenance["code"] = [*versions[:-1], latest]
        rows = self.run.history()
        best = Monitor(**self.config["monitor"]).best(rows) if rows else None
        scores = self.scores(best, fitted)
        result = Result(
            status=status,
            best_epoch=int(best["epoch"]) if best else None,
            best_step=int(best["step"]) if best else None,
            monitor=dict(self.config["monitor"]),
            metrics=scores.metrics,
            revalidated=scores.revalidated,
            baseline=scores.baseline,
            findings=[asdict(finding) for finding in diagnose(rows, self.axis)],
            note=too_short(rows, self.axis),
            error=describe(error) if error and status in ("failed", "diverged") else None,
            provenance=self.provenance | {"seconds": round(time.monotonic() - self.began, 1)},
        )
        self.run.save_result(result)
        return result

    def scores(self, best: Row | None, fitted: FitResult | None) -> FitResult:
        """The best weights' scores, all from one version of the code."""
        metrics, baseline, revalidated, earlier = metrics_of(best), {}, False, self.before.result
        if best and best["step"] == earlier.get("best_step") and not self.has_new_code:
            metrics, revalidated = numbers_in(earlier["metrics"]), earlier.get("revalidated", False)
            baseline = numbers_in(earlier.get("baseline", {}))
        if not fitted:
            return FitResult(metrics, baseline, False, revalidated)
        if len(self.provenance.get("code", ())) > 1 and not revalidated:
            metrics = {}  # The best row may be from before the edit.
        # The same weights keep their first test scores, as a user's own data may have changed since.
        keeps = self.has_same_test and not fitted.revalidated
        metrics |= fitted.metrics | (metrics if keeps else {})
        baseline |= fitted.baseline | (baseline if keeps else {})
        return FitResult(metrics, baseline, False, revalidated or fitted.revalidated)

    def announce(self, result: Result) -> None:
        """Prints the summary and closes the loggers. It draws the chart if no callback has."""
        if not self.run.chart.exists():
            from losslab.curves.chart import loss_figure
            from losslab.curves.style import save_figure

            figure = loss_figure(self.run.history(), self.config["name"], axis=self.axis)
            save_figure(figure, self.run.chart)
        print(printable(summary(self.run, result, self.axis)), flush=True)
        self.close_loggers(result)

    def release_files(self) -> None:
        for logger in self.trainer.loggers if self.trainer else ():
            logger.finalize("failed")

    def close_loggers(self, result: Result) -> None:
        if self.trainer:
            from losslab.callbacks.loggers import close_loggers

            close_loggers(self.trainer.loggers, self.run, self.config, result, self.axis)


def numbers_in(metrics: dict[str, Any]) -> Row:
    return {name: value for name, value in metrics.items() if value is not None}


def provenance_of(command: str) -> dict[str, Any]:
    """Where a run comes from: its command, the state of git, and the versions in use."""
    changes = git("status", "--porcelain")
    versions = {"python": platform.python_version(), "losslab": __version__}
    return {
        "command": command,
        "git_commit": git("rev-parse", "HEAD"),
        "git_dirty": None if changes is None else bool(changes),
        "versions": versions | {package: version(package) for package in PACKAGES},
        "device": None,
        "job": slurm.job_id(),
        "started": time.time(),
    }


def summary(run: Run, result: Result, axis: Axis) -> str:
    lines = [f"{result['status']} after {result['provenance']['seconds']} s"]
    if result["best_epoch"] is not None:
        lines[0] += f", best {axis} {result['best_epoch' if axis == 'epoch' else 'best_step']}"
        lines.append("  ".join(f"{name} {value:.4g}" for name, value in result["metrics"].items()))
    if baseline := {k: v for k, v in result["baseline"].items() if not k.startswith("train")}:
        guess = (
            "the commonest class" if any(name.endswith("acc") for name in baseline) else "the mean"
        )
        scores = "  ".join(f"{name} {value:.4g}" for name, value in baseline.items())
        lines.append(f"baseline, always {guess}: {scores}")
    for finding in result["findings"]:
        evidence, suggestion = Finding(**finding).text("\n").split("\n", 1)
        lines += textwrap.wrap(evidence, 98, subsequent_indent="  ")
        lines += textwrap.wrap(suggestion, 98, initial_indent="  ", subsequent_indent="  ")
    is_stuck = any(each["kind"] in ("diverged", "underfitting") for each in result["findings"])
    if is_stuck and (command := check_command(result["provenance"]["command"])):
        lines.append(f"to look for the cause: {command}")
    if not result["findings"]:
        lines.append(f"curves: {result['note'] or 'no findings'}")
    return "\n  ".join([*lines, f"chart: {run.chart}"])


def check_command(train_command: str) -> str | None:
    """The `check` command for the same settings."""
    name, verb, *arguments = shlex.split(train_command)
    is_plain = verb == "train" and "--repeat" not in arguments
    kept = [each for each in arguments if not each.startswith(("hydra.", "search="))]
    return shlex.join([name, "check", *kept]) if is_plain else None


def git(*arguments: str) -> str | None:
    """git's output, or None if there is no git or no repository."""
    try:
        output = subprocess.run(["git", *arguments], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(output.stdout).strip()
