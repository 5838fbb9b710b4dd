import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TESTS = Path(__file__).parent
ROOT = TESTS.parent
TOY = f"--config-dir {shlex.quote(str(TESTS / 'conf'))} experiment=toy"
CRASH = "+callbacks.crash._target_=toy.Crash +callbacks.crash.epoch=2"


def start(line, launcher=(), **options):
    """`losslab LINE` as a process of its own."""
    paths = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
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
    return EventAccumulator(str(run.path), {"scalars": 0}, purge_orphaned_data=False).Reload()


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


def make_pictures(root, classes=("dark", "light"), count=10):
    random = np.random.default_rng(0)
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.integers(0, 80, (20, 24, 3), dtype=np.uint8) + np.uint8(80 * label)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def write_idx(raw, train=5200, test=50):
    """Random pictures in the format of MNIST's unpacked files."""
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
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=0",
    ]
    for step in ("init -q", "add -A", "commit -qm start"):
        subprocess.run([*git, *step.split()], cwd=folder, check=True)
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

    def pip(self, *arguments):
        self.run(
            "python", "-m", "pip", *arguments, "--no-deps", "--no-index", "--no-build-isolation"
        )

    def install(self, *arguments):
        self.pip("install", "--ignore-installed", *arguments)
