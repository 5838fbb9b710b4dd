"""A sweep's folder: a run for each job, and what it takes to start the sweep again."""

import json
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from losslab.files.atomic import write_text
from losslab.runs.folder import read

LONGEST_LABEL = 120


@dataclass
class Plan:
    overrides: list[str]  # with their lists and intervals
    hydra_overrides: list[str]
    options: list[str]  # Hydra's --config-name and --config-dir
    directory: str  # where the command was given


class Sweep:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.plan_file = self.path / "sweep.json"
        self.conf = self.path / ".conf"  # a copy, so that later edits do not reach the jobs
        self.study_file = self.path / "study.log"
        self.search_chart = self.path / "search.png"

    def plan(self) -> Plan:
        return read(self.plan_file, lambda text: Plan(**json.loads(text)))

    def save(self, plan: Plan, conf: Path) -> None:
        if not self.plan_file.exists():
            shutil.copytree(conf, self.conf, copy_function=shutil.copyfile, dirs_exist_ok=True)
        write_text(self.plan_file, json.dumps(asdict(plan), indent=2) + "\n")


def label_of(settings: dict[str, object]) -> str:
    """Settings as a folder's name."""
    words = []
    for key, value in settings.items():
        text = f"{value:.4g}" if isinstance(value, float) else Path(str(value)).name
        words.append(re.sub(r"[^\w.=+-]", "_", f"{key}={text}"))
    return ",".join(words).encode()[:LONGEST_LABEL].decode(errors="ignore")
