"""Finds other programs' log files. It does not import pandas, which is slow to load."""

import os
import re
from pathlib import Path

from losslab.curves.names import STAGES, normalize_name, words

EVENTS = "tfevents"
DOWNLOAD = re.compile(r"run[-_](.*?)[-_]tag[-_](.+)")
STAGE_WORDS = {"test", *STAGES["train"], *STAGES["val"]}
LOG_NAMES = ("trainer_state.json", "metrics.csv", "results.csv", "history.json")


def parse_download_name(path: Path) -> tuple[str, str] | None:
    """The run and metric in the name of a file downloaded from TensorBoard, or None for others."""
    if not (match := DOWNLOAD.search(path.stem)):
        return None
    *run, last = normalize_name(match[1]).split("_")
    tag = match[2].removeprefix("epoch_")
    return ("_".join(run), f"{last}/{tag}") if last in STAGE_WORDS else (match[1], tag)


def find_logs(path: str) -> list[str]:
    """The TensorBoard event folders and the log files with well-known names under `path`."""
    found: dict[str, None] = {}
    for folder, children, files in os.walk(path):
        children[:] = sorted(name for name in children if not name.startswith((".", "checkpoint-")))
        known = [
            name for name in sorted(files) if name in LOG_NAMES or parse_download_name(Path(name))
        ]
        found |= dict.fromkeys(str(Path(folder, name)) for name in known)
        if not known and any(EVENTS in name for name in files):
            is_stage = folder != path and STAGE_WORDS & words(Path(folder).name)
            found[str(Path(folder).parent) if is_stage else folder] = None
    return list(found)


def grouped(sources: list[str]) -> dict[str, list[Path]]:
    """The files of each source. One run's TensorBoard downloads are grouped under the first."""
    groups: dict[object, list[str]] = {}
    for source in sources:
        download = parse_download_name(Path(source))
        run = (Path(source).parent, download[0]) if download else source
        groups.setdefault(run, []).append(source)
    return {names[0]: [*map(Path, names)] for names in groups.values()}
