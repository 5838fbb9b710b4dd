"""Which files are other programs' logs. It imports no pandas, so that looking costs nothing."""

import os
import re
from pathlib import Path

from losslab.curves.names import STAGES, normalize_name, words

EVENTS = "tfevents"
DOWNLOAD = re.compile(r"run[-_](.*?)[-_]tag[-_](.+)")
STAGE_WORDS = {"test", *STAGES["train"], *STAGES["val"]}
LOG_NAMES = ("trainer_state.json", "metrics.csv", "results.csv", "history.json")


def download_of(path: Path) -> tuple[str, str] | None:
    """The run and the logged name of a file that TensorBoard's download button saved."""
    if not (match := DOWNLOAD.search(path.stem)):
        return None
    *run, last = normalize_name(match[1]).split("_")
    tag = match[2].removeprefix("epoch_")
    return ("_".join(run), f"{last}/{tag}") if last in STAGE_WORDS else (match[1], tag)


def find_logs(path: str) -> list[str]:
    """Under a folder that holds none of our runs: event folders, and files with well-known names."""
    found: dict[str, None] = {}
    for folder, children, files in os.walk(path):
        children[:] = sorted(name for name in children if not name.startswith((".", "checkpoint-")))
        known = [name for name in sorted(files) if name in LOG_NAMES or download_of(Path(name))]
        found |= dict.fromkeys(str(Path(folder, name)) for name in known)
        if not known and any(EVENTS in name for name in files):
            is_stage = folder != path and STAGE_WORDS & words(Path(folder).name)
            found[str(Path(folder).parent) if is_stage else folder] = None
    return list(found)


def grouped(sources: list[str]) -> dict[str, list[Path]]:
    """Each source with its files: the downloads of one run go together, under the first one's name."""
    groups: dict[object, list[str]] = {}
    for source in sources:
        download = download_of(Path(source))
        run = (Path(source).parent, download[0]) if download else source
        groups.setdefault(run, []).append(source)
    return {names[0]: [*map(Path, names)] for names in groups.values()}
