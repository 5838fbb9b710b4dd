"""`check`: short experiments on `train`'s model and data, for the causes of bad training."""

import json
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path

from losslab.commands.hydra_main import run_hydra
from losslab.config import Config
from losslab.config.settings import check, resolve
from losslab.console import printable
from losslab.errors import Failure, require

CHART = Path("range_test.png")


def main(arguments: list[str]) -> None:
    as_json, configs = "--json" in arguments, list[Config]()
    sweeps = {"-m", "--multirun"} & {*arguments} or any(
        each.startswith("search=") for each in arguments
    )
    require(not sweeps, "check takes the settings of one run, not a sweep")
    arguments = [
        each for each in arguments if each != "--json" and not each.startswith("hydra.run.dir=")
    ]
    with tempfile.TemporaryDirectory() as folder:  # Hydra makes the run's folder in any case
        # Beside the user's, as Hydra wants all overrides in one stretch.
        at = next(
            (n for n, each in enumerate(arguments) if "=" in each and each[0] != "-"),
            len(arguments),
        )
        arguments.insert(at, f"hydra.run.dir='{folder}'")
        run_hydra(lambda cfg: configs.append(resolve(cfg)), arguments)
    if not configs:  # --help or --cfg
        return
    check(configs[0])
    from losslab.checks.run import run_probes  # imports torch

    with redirect_stdout(sys.stderr):  # whatever the module prints
        report = run_probes(configs[0])
    if as_json:
        print(
            json.dumps(
                {
                    "findings": [*map(asdict, report.findings)],
                    "suggested_lr": report.suggested_lr,
                    "skipped": report.skipped,
                },
                indent=2,
            )
        )
    else:
        lines = [f"{each.kind}: {each.evidence}\n  {each.suggestion}" for each in report.findings]
        lines = lines or ["no findings"]
        lines += [f"skipped {name}: {reason}" for name, reason in report.skipped.items()]
        if (trials := report.trials) and report.suggested_lr:
            from losslab.plots.rates import range_figure
            from losslab.plots.style import save_figure

            marks = {"configured": trials.configured, "suggested": report.suggested_lr}
            save_figure(range_figure(trials.losses, trials.start, trials.steps, marks), CHART)
            lines.append(f"suggested rate: {report.suggested_lr:g}, chart: {CHART}")
        print(printable("\n".join(lines)))
    if report.findings:
        raise SystemExit(Failure.exit_status)
