"""The run folder: the one place that knows its file names and formats."""

import csv
import io
import json
import math
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypedDict, TypeVar, cast
from zipfile import BadZipFile

import numpy as np
import yaml

from losslab.config import RunConfig
from losslab.curves.history import COUNTERS, Row
from losslab.data.info import DataInfo
from losslab.data.seen import SeenSamples, content_id, no_ids
from losslab.errors import Failure, UsageError
from losslab.files.atomic import append_text, replacing, write_text
from losslab.files.csv_output import csv_text
from losslab.runs.lock import LOCK_FILE, is_locked
from losslab.runs.migration import upgrade_config

FORMAT = 2
EVENT_FILES = "events.out.tfevents.*"
T = TypeVar("T")


class Result(TypedDict, total=False):
    """The content of result.json, which docs/runs.md explains."""

    format: int
    status: str
    best_epoch: int | None
    best_step: int | None
    metrics: dict[str, Any]  # In the file, a number that is not finite is null.
    monitor: dict[str, Any]
    revalidated: bool  # Whether the validation metrics are those of best.ckpt, and not of a row.
    baseline: dict[str, Any]
    findings: list[dict[str, str]]
    note: str | None
    error: str | None
    provenance: dict[str, Any]


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.yaml"
        self.data_file = self.path / "data.json"
        self.seen_file = self.path / "samples.npz"
        self.data_report = self.path / "data.txt"
        self.packages_file = self.path / "packages.txt"
        self.history_file = self.path / "history.csv"
        self.result_file = self.path / "result.json"
        self.chart = self.path / "loss.png"
        self.log = self.path / "train.log"
        self.best = self.path / "checkpoints" / "best.ckpt"
        self.last = self.path / "checkpoints" / "last.ckpt"

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        run = cls(path)
        if not run.config_file.is_file():
            raise UsageError(f"{path} is not a run: {run.config_file} is missing")
        run.result()  # This refuses a newer format.
        return run

    def event_folder(self) -> Path:
        """Where TensorBoard's files go. A sweep's job has a subfolder named after its settings."""
        return self.path / self.result().get("provenance", {}).get("label", "")

    def code_folder(self, version: int) -> Path:
        """The copies of the source files. The version is 1 unless a resume has found an edit."""
        return self.path / ("code" if version <= 1 else f"code.{version}")

    def event_files(self) -> list[Path]:
        return sorted(self.event_folder().glob(EVENT_FILES))

    def files(self) -> list[Path]:
        """The files that training has written here."""
        own = [self.config_file, self.data_file, self.seen_file, self.log, self.packages_file]
        own += [
            self.data_report,
            self.history_file,
            self.result_file,
            self.chart,
            self.best,
            self.last,
        ]
        return [path for path in own if path.exists()] + list(self.path.glob(EVENT_FILES))

    def discard(self) -> None:
        """Removes a run that never trained, and its folder unless other files are there."""
        shutil.rmtree(self.code_folder(1), ignore_errors=True)
        for path in [*self.files(), self.path / LOCK_FILE]:
            with suppress(OSError):  # Windows cannot delete a file that is open.
                path.unlink()
        with suppress(OSError):
            self.path.rmdir()

    def set_aside(self) -> Path:
        """Copies the run's files to earlier/1, earlier/2 and so on, and returns that folder."""
        folder = next(path for n in count(1) if not (path := self.path / f"earlier/{n}").exists())
        for path in self.files():
            copy = folder / path.relative_to(self.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        return folder

    def config(self) -> RunConfig:
        return upgrade_config(read(self.config_file, parse_config))

    def save_config(self, config: RunConfig) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def data_info(self) -> DataInfo:
        if not self.data_file.exists():
            return DataInfo()
        return read(self.data_file, lambda text: DataInfo(**json.loads(text)))

    def save_data_info(self, info: DataInfo) -> None:
        write_text(self.data_file, json.dumps(info.to_json(), indent=2) + "\n")

    def seen(self) -> SeenSamples | None:
        if not self.seen_file.exists():
            return None
        try:
            with np.load(self.seen_file) as ids:
                splits = ids["train"], ids["val"], ids["test"]
                # Only runs on a folder of images have thumbnails, and none before version 0.4.
                owners, thumbnails = ids.get("thumbnail_ids", ()), ids.get("thumbnails", ())
                by_id = dict(zip(map(int, owners), thumbnails, strict=True))
                labelled = ids.get("labelled", no_ids())
                return SeenSamples(*splits, self.data_info().fitted, True, by_id, labelled)
        except (EOFError, KeyError, ValueError, BadZipFile) as error:
            raise Failure(f"{self.seen_file} is damaged") from error

    def labels_hash(self) -> str | None:
        """A hash of the samples with their labels, in order, if the run has recorded them."""
        with (
            suppress(OSError, EOFError, KeyError, ValueError, BadZipFile),
            np.load(self.seen_file) as ids,
        ):
            if len(labelled := ids["labelled"]):
                return f"{content_id(labelled.tobytes()):016x}"
        return None

    def save_seen(self, seen: SeenSamples) -> None:
        arrays: dict[str, Any] = {"train": seen.train, "val": seen.val, "test": seen.test}
        arrays["labelled"] = seen.labelled
        if seen.thumbnails:
            arrays["thumbnail_ids"] = np.array(list(seen.thumbnails), np.uint64)
            arrays["thumbnails"] = np.stack(list(seen.thumbnails.values()))
        with replacing(self.seen_file) as file:
            np.savez(file, **arrays)

    def result(self) -> Result:
        """The content of result.json. It is empty if the run was killed before it wrote one."""
        result = read(self.result_file, parse_result) if self.result_file.exists() else {}
        if result and result["format"] > FORMAT:
            raise Failure(f"{self.result_file} has format {result['format']}, newer than {FORMAT}")
        return result

    def readable_result(self) -> Result:
        """Like `result`, but empty if the file is damaged or too new."""
        with suppress(Failure):
            return self.result()
        return {}

    def packages(self) -> dict[str, str]:
        if not self.packages_file.exists():
            return {}
        return read(self.packages_file, lambda text: dict(n.split("==") for n in text.split()))

    def save_packages(self, versions: dict[str, str]) -> None:
        lines = (f"{name}=={version}\n" for name, version in versions.items())
        write_text(self.packages_file, "".join(sorted(lines, key=str.lower)))

    def status(self) -> str:
        """The status in result.json, or "killed" if that says "running" and no process is."""
        status = str(self.result().get("status", "running"))
        return "killed" if status == "running" and not is_locked(self.path) else status

    def save_result(self, result: Result) -> None:
        strict: dict[str, Any] = {"format": FORMAT, **result}
        for key in strict.keys() & {"metrics", "baseline"}:
            strict[key] = {k: v if math.isfinite(v) else None for k, v in strict[key].items()}
        write_text(self.result_file, json.dumps(strict, indent=2, allow_nan=False) + "\n")

    def history(self) -> list[Row]:
        return read(self.history_file, parse_history) if self.history_file.exists() else []

    def save_history(self, rows: list[Row]) -> list[str]:
        """Writes the whole file, and returns its columns for `append_history`."""
        names = [*COUNTERS, "train/loss", "val/loss", *(name for row in rows for name in row)]
        columns = list(dict.fromkeys(names))
        cells = ([row.get(name) for name in columns] for row in rows)
        write_text(self.history_file, csv_text([columns]) + csv_text(cells))
        return columns

    def append_history(self, row: Row, columns: list[str]) -> None:
        append_text(self.history_file, csv_text([[row.get(name) for name in columns]]))


def read(path: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse(path.read_text(encoding="utf-8"))
    except Exception as error:  # Each parser has its own errors for a damaged file.
        reason = str(error).partition("\n")[0]
        raise Failure(f"{path} is damaged ({type(error).__name__}: {reason})") from error


def check_keys(content: dict[str, Any], **kinds: type) -> None:
    for key, kind in kinds.items():
        if not isinstance(content[key], kind):
            raise TypeError(f"{key} is not a {kind.__name__}")


def parse_config(text: str) -> dict[str, Any]:
    config = yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    check_keys(config, data=dict, model=dict, monitor=dict, paths=dict, trainer=dict)
    return config


def parse_result(text: str) -> Result:
    result = dict(json.loads(text))
    if result["format"] <= FORMAT:
        check_keys(result, status=str, metrics=dict, provenance=dict)
    return cast(Result, result)


def parse_history(text: str) -> list[Row]:
    rows: list[Row] = []
    whole_lines = text[: text.rfind("\n") + 1]  # A power cut can leave half a line at the end.
    for cells in csv.DictReader(io.StringIO(whole_lines)):
        # `csv_text` puts an apostrophe before a name that a spreadsheet would take for a formula.
        row = {name.removeprefix("'"): float(cell) for name, cell in cells.items() if cell != ""}
        rows.append(row | {"epoch": int(row["epoch"]), "step": int(row["step"])})
    return rows
