import subprocess
import sys

import pytest
from helpers import Sandbox, clone, snapshot

OLD = b"losslab"


def new_project(folder, *arguments):
    command = [sys.executable, "-S", "scripts/new_project.py", *arguments]  # -S: no packages
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def contents(folder):
    return {path: text for path, text in snapshot(folder).items() if ".git" not in path.parts}


def test_a_bad_name_or_a_dirty_tree_is_refused_untouched(tmp_path):
    folder = clone(tmp_path / "clone")
    before = contents(folder)
    for line in ["my-project", "2fast", "class", "json", "torch", "yaml", "fine --keep nothing"]:
        assert new_project(folder, *line.split()).returncode == 2
    (folder / "notes.txt").touch()
    assert "uncommitted" in new_project(folder, "fine").stderr
    assert contents(folder) == before | {folder / "notes.txt": b""}


@pytest.mark.parametrize(
    ("keep", "default", "experiments"),
    [
        ("linear,mnist", "linear", "linear linear_bias mnist mnist_fast"),
        ("alexnet", "alexnet_small", "alexnet alexnet_small"),
    ],
)
def test_the_old_name_and_the_other_examples_are_gone(tmp_path, keep, default, experiments):
    folder = clone(tmp_path / "clone")
    assert new_project(folder, "birds", "--keep", keep).returncode == 0
    assert not [
        p
        for p, text in contents(folder).items()
        if OLD in text.lower() + bytes(p.relative_to(folder))
    ]
    assert sorted(path.stem for path in folder.glob("conf/experiment/*")) == experiments.split()
    assert f"- experiment: {default}\n" in (folder / "conf/train.yaml").read_text()
    assert (folder / "conf/data/fashion_mnist.yaml").exists() and not list(folder.rglob("*fence*"))


@pytest.mark.slow
def test_the_new_project_passes_its_tests_and_trains(tmp_path):
    sandbox = Sandbox(tmp_path)
    assert new_project(sandbox.clone, "birds", "--keep", "mnist").returncode == 0
    sandbox.install("-e", sandbox.clone)
    make = ["make", "-C", sandbox.clone, f"VENV={sandbox.venv}", "--assume-old=install"]
    sandbox.run(*make, "test")
    sandbox.run(*make, "train", "ARGS=paths.data=$$LOSSLAB_DATA")
    assert len(list(sandbox.clone.glob("logs/mnist/*/loss.png"))) == 1
