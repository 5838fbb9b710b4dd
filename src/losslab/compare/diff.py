"""`diff`: what differs between two runs, or between a run's code and today's."""

import difflib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from losslab.config.settings import settings_of
from losslab.console import printable, program
from losslab.runs import code
from losslab.runs.code_choice import kept_file, latest_code
from losslab.runs.folder import Run
from losslab.verbs import parser_for


def main(arguments: list[str]) -> None:
    parser = parser_for("diff")
    parser.add_argument("other", metavar="RUN", nargs="?", help="another run (default: today)")
    options = parser.parse_args(arguments)
    run = Run.open(options.run)
    if options.other:
        other = Run.open(options.other)
        sections = {
            "Settings": changes(settings(run), settings(other)),
            "Code": [*code_between(run, other)],
            "Data": [*changes(data(run), data(other)), *unknown_samples(run, other)],
            "Versions": changes(*versions(run, other)),
            "Scores": changes(scores(run), scores(other)),
        }
    else:
        installed = code.installed_packages() if run.packages_file.exists() else {}
        sections = {"Code": [*code_since(run)], "Versions": changes(run.packages(), installed)}
    print(printable(f"{run.path} -> {options.other or 'today'}"))
    for title, lines in sections.items():
        print(printable("\n".join([f"\n{title}:", *lines]) if lines else f"\n{title}: the same"))
    print(printable("\n".join(["", *how_to_repeat(run)])))


def changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    pairs = {
        key: [each.get(key, "(none)") for each in (first, second)] for key in {**first, **second}
    }
    return [f"  {key}: {str(a)[:200]} -> {str(b)[:200]}" for key, (a, b) in pairs.items() if a != b]


def settings(run: Run) -> dict[str, Any]:
    return settings_of(run.config(), run.result())


def scores(run: Run) -> dict[str, Any]:
    metrics = run.result().get("metrics", {}).items()
    return {"status": run.status()} | {k: f"{v:.6g}" for k, v in metrics if v is not None}


def data(run: Run) -> dict[str, Any]:
    found = {key: value for key, value in run.data_info().to_json().items() if key != "fitted"}
    if seen := run.seen():
        for split, ids in {"train": seen.train, "val": seen.val, "test": seen.test}.items():
            found[f"{split} samples"] = f"{len(ids):,} (hash {int(ids.sum()) % 16**6:06x})"
        found["hash of the labelled samples"] = run.labels_hash()
    return found


def unknown_samples(*runs: Run) -> Iterator[str]:
    if not all(run.labels_hash() or run.data_info().fingerprint for run in runs):
        yield "  the samples cannot be compared, as the DataModule gives no fingerprint"


def versions(*runs: Run) -> list[dict[str, Any]]:
    found = []
    for run in runs:
        provenance = run.result().get("provenance", {})
        packages = run.packages() if all(each.packages_file.exists() for each in runs) else {}
        machine = {key: provenance.get(key) for key in ("git_commit", "device", "threads")}
        found.append(packages | provenance.get("versions", {}) | machine)
    return found


def remarks(*runs: Run) -> Iterator[str]:
    for run in runs:
        if not (count := len(code.versions_of(run.result()))):
            yield f"  {run.path} is from before version 0.4, and has kept no code"
        elif count > 1:
            yield f"  {run.path} was resumed with edited code. This is the last of {count} versions"


def code_between(run: Run, other: Run) -> Iterator[str]:
    yield from remarks(run, other)
    first, second = latest_code(run), latest_code(other)
    for name in sorted(first.keys() ^ second.keys()) if first and second else ():
        yield f"  only {(run if name in first else other).path} has imported {name}"
    for name in code.differing(first, second):
        yield from unified_diff(name, kept_file(run, name), kept_file(other, name))


def code_since(run: Run) -> Iterator[str]:
    yield from remarks(run)
    for name in code.changed_since(latest_code(run)):
        if today := code.todays_file(name):
            yield from unified_diff(name, kept_file(run, name), today)
        else:
            yield f"  {name} cannot be imported from here"


def unified_diff(name: str, *paths: Path) -> list[str]:
    if not all(path.exists() for path in paths):
        return [f"  {name} differs. There is no copy of it, as git ignores it"]
    first, second = (path.read_text("utf-8", "replace").splitlines() for path in paths)
    return list(difflib.unified_diff(first, second, str(paths[0]), str(paths[1]), lineterm=""))


def how_to_repeat(run: Run) -> Iterator[str]:
    provenance = run.result().get("provenance", {})
    if provenance.get("resumed"):
        yield "The run was resumed, and a repeat has its last settings and code from the start."
    yield f"To repeat {run.path}:"
    threads = f"OMP_NUM_THREADS={provenance['threads']} " if "threads" in provenance else ""
    yield f"  {threads}{shlex.join([program(), 'train', '--repeat', str(run.path)])}"
