"""`check`: short experiments on `train`'s model and data, for the causes of bad training."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from losslab.config import RunConfig
from losslab.config.settings import check_config, resolve
from losslab.console import printable
from losslab.errors import Failure
from losslab.training.hydra_main import run_single_job

if TYPE_CHECKING:
    from losslab.check.run import Report

CHART = Path("range_test.png")


def main(arguments: list[str]) -> None:
    config = composed([each for each in arguments if each != "--json"])
    if config is None:
        return
    check_config(config)
    from losslab.check.run import run_probes  # imports torch

    with redirect_stdout(sys.stderr):  # The module's own prints must not spoil the JSON.
        report = run_probes(config)
    if "--json" in arguments:
        print_json(report)
    else:
        print_text(report)
    if report.findings:
        raise SystemExit(Failure.exit_status)


def composed(arguments: list[str]) -> RunConfig | None:
    """The config that `train` would run, or None after --help or --cfg, which Hydra answers."""
    arguments = [each for each in arguments if not each.startswith("hydra.run.dir=")]
    with tempfile.TemporaryDirectory() as folder:  # Hydra makes a run folder in any case.
        return run_single_job(resolve, [*arguments, f"hydra.run.dir='{folder}'"])


def print_json(report: "Report") -> None:
    findings = [asdict(finding) for finding in report.findings]
    content = {"findings": findings, "suggested_lr": report.suggested_lr, "skipped": report.skipped}
    print(json.dumps(content, indent=2))


def print_text(report: "Report") -> None:
    """Prints the findings, and saves the chart of the range test."""
    lines = [finding.text("\n  ") for finding in report.findings] or ["no findings"]
    lines += [f"skipped {name}: {reason}" for name, reason in report.skipped.items()]
    if (trials := report.trials) and report.suggested_lr:
        from losslab.check.range_chart import range_figure
        from losslab.curves.style import save_figure

        marks = {"configured": trials.configured, "suggested": report.suggested_lr}
        save_figure(range_figure(trials.losses, trials.start, trials.steps, marks), CHART)
        lines.append(f"suggested learning rate: {report.suggested_lr:g}, chart: {CHART}")
    print(printable("\n".join(lines)))
