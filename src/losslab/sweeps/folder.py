"""A sweep's folder: a run for each job, and what it takes to start the sweep again."""

import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from losslab.files.atomic import write_text
from losslab.runs import SWEEP_FILE
from losslab.runs.folder import read

LONGEST_LABEL = 120


@dataclass
class Plan:
    """A sweep's command, in parts."""

    overrides: list[str]  # These still have their lists and intervals.
    hydra_overrides: list[str]
    options: list[str]  # Hydra's --config-name and --config-dir
    directory: str  # Where the command was given.
    moved_data: dict[str, str] = field(default_factory=dict)  # New paths, given to `resume`.


class Sweep:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.plan_file = self.path / SWEEP_FILE
        self.conf = self.path / ".conf"  # A copy, so that later edits do not reach a resume.
        self.study_file = self.path / "study.log"
        self.search_chart = self.path / "search.png"

    def plan(self) -> Plan:
        return read(self.plan_file, lambda text: Plan(**json.loads(text)))

    def save_plan(self, plan: Plan) -> None:
        write_text(self.plan_file, json.dumps(asdict(plan), indent=2) + "\n")

    def copy_conf(self, conf: Path) -> None:
        shutil.copytree(conf, self.conf, copy_function=shutil.copyfile, dirs_exist_ok=True)


def label_of(settings: dict[str, object]) -> str:
    """The settings as text that is safe for the name of a folder."""
    words = []
    for key, value in settings.items():
        text = f"{value:.4g}" if isinstance(value, float) else Path(str(value)).name
        words.append(re.sub(r"[^\w.=+-]", "_", f"{key}={text}"))
    return ",".join(words).encode()[:LONGEST_LABEL].decode(errors="ignore")
