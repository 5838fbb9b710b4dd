import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from losslab.runs.folder import Run

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
TOY = f"--config-dir {shlex.quote(str(SUPPORT / 'conf'))} experiment=toy"
QUIET = {"accelerator": "cpu"} | dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)
GIT = shlex.split("git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=0")
CRASH = "+callbacks.crash._target_=toy.Crash +callbacks.crash.epoch=2"


def start(line, launcher=(), **options):
    """`losslab LINE` as a process of its own."""
    paths = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *launcher, "-m", "losslab", *shlex.split(line)],
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    return output


def wait_for_epochs(process, run, count):
    deadline = time.monotonic() + 120
    while not run.history_file.exists() or run.history_file.read_text().count("\n") <= count:
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.002)


def weights(run, which="last"):
    return torch.load(getattr(run, which), weights_only=True)["state_dict"]


def assert_same_training(run, reference):
    assert run.history() == reference.history()
    for which in ("last", "best"):
        torch.testing.assert_close(weights(run, which), weights(reference, which), rtol=0, atol=0)
    assert run.result()["metrics"] == reference.result()["metrics"]
    assert run.result()["status"] == "finished"
    assert scalars(run) == scalars(reference)


def events(run):
    return EventAccumulator(
        str(run.event_folder()), {"scalars": 0}, purge_orphaned_data=False
    ).Reload()


def scalars(run):
    """Sorted by step: event files that one process opens within a second have no order."""
    found = events(run)
    return {
        tag: sorted((e.step, e.value) for e in found.Scalars(tag))
        for tag in found.Tags()["scalars"]
    }


def column(run, name):
    return [row.get(name) for row in run.history()]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def make_images(root, classes=("dark", "light"), count=10, seed=0):
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 80, (20, 24, 3), dtype=np.uint8) + np.uint8(80 * label)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def write_idx(raw, train=5200, test=50):
    """Random images in the format of MNIST's unpacked files."""
    raw.mkdir(parents=True)
    random = np.random.default_rng(0)
    for prefix, count in (("train", train), ("t10k", test)):
        images = np.array([2051, count, 28, 28], ">u4").tobytes() + random.bytes(count * 784)
        labels = np.array([2049, count], ">u4").tobytes() + bytes(i % 10 for i in range(count))
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(labels)


def clone(folder):
    """The working tree, less what git ignores, as a repository with one commit."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for step in ("init -q", "add -A", "commit -qm start"):
        subprocess.run([*GIT, *step.split()], cwd=folder, check=True)
    return folder


class Sandbox:
    """A clone, and an environment that borrows this one's dependencies and so needs no network."""

    def __init__(self, folder):
        self.clone, self.venv = clone(folder / "clone"), folder / "venv"
        venv.create(self.venv)
        [packages] = self.venv.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(self, *command, cwd=None):
        path = f"{self.venv / 'bin'}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "MAKEFLAGS": ""}
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stdout

    def pip(self, *arguments):
        self.run(
            "python", "-m", "pip", *arguments, "--no-deps", "--no-index", "--no-build-isolation"
        )

    def install(self, *arguments):
        self.pip("install", "--ignore-installed", *arguments)


RELEASES = {"0.2.0": "53fc8f4", "0.3.0": "985c7fc"}


def released(version, *lines):
    """Runs commands under an earlier version, taken from git's history. Returns their output."""
    command = ["git", "archive", RELEASES[version], "src", "conf"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit of {version}")
    folder = Path(version).resolve()
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    program = (
        "import sys, shlex, losslab.cli; assert sys.argv[1] in losslab.__file__;"
        "sys.exit(max([losslab.cli.execute(shlex.split(line)) for line in sys.argv[2:]]))"
    )
    environment = os.environ | {"PYTHONPATH": f"{folder / 'src'}{os.pathsep}{SUPPORT}"}
    command = [sys.executable, "-c", program, folder, *lines]
    return subprocess.check_output(command, env=environment, text=True)


def last_number(text):
    return float(text.strip().rpartition(",")[2])


def assert_a_released_run_opens(cli, version, overrides, sample=None):
    """Reports, evaluates, predicts and resumes an earlier version's run as that version would."""
    line = f"train {overrides} trainer.accelerator=cpu trainer.max_epochs="
    lines = [f"{line}2 hydra.run.dir=old", f"{line}4 hydra.run.dir=whole"]
    output = released(version, *lines, *[f"predict old {sample}"] * bool(sample))
    run, recorded = Run("old"), Run("old").result()
    before = snapshot(run.path)
    assert json.loads(cli("report old --json").out)[0]["best_epoch"] == recorded["best_epoch"]
    loss = json.loads(cli("evaluate old").out)["test/loss"]
    assert loss == pytest.approx(recorded["metrics"]["test/loss"], rel=1e-4)
    if sample:
        predicted = cli(f"predict old {sample}").out
        assert len(predicted.splitlines()) == 2
        assert last_number(predicted) == pytest.approx(last_number(output), rel=1e-4)
    assert snapshot(run.path).items() >= before.items()
    cli("resume old trainer.max_epochs=4")
    for name in ("step", "lr", "train/loss", "val/loss"):
        assert column(run, name) == pytest.approx(column(Run("whole"), name), rel=5e-3)
