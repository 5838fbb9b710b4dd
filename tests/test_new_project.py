import subprocess
import sys

import pytest
from helpers import GIT, ROOT, Sandbox, clone, snapshot

OLD = "losslab_examples"
pytestmark = pytest.mark.skipif(not (ROOT / "src" / OLD).exists(), reason="renamed already")


def new_project(folder, *arguments):
    command = [sys.executable, "-S", "scripts/new_project.py", *arguments]  # -S: no packages
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def contents(folder):
    return {path: text for path, text in snapshot(folder).items() if ".git" not in path.parts}


def test_a_bad_name_or_a_dirty_tree_is_refused_untouched(tmp_path):
    folder = clone(tmp_path / "clone")
    before = contents(folder)
    for line in [
        "my-project",
        "2fast",
        "class",
        "json",
        "torch",
        "yaml",
        "losslab",
        "fine --keep nothing",
    ]:
        assert new_project(folder, *line.split()).returncode == 2
    (folder / "notes.txt").touch()
    assert "uncommitted" in new_project(folder, "fine").stderr
    assert contents(folder) == before | {folder / "notes.txt": b""}


@pytest.mark.parametrize(
    ("keep", "default", "experiments"),
    [
        ("linear,mnist", "linear", "finetune linear linear_bias mnist mnist_fast table"),
        ("alexnet", "alexnet_small", "alexnet alexnet_small finetune table"),
    ],
)
def test_the_old_name_and_the_other_examples_are_gone(tmp_path, keep, default, experiments):
    folder = clone(tmp_path / "clone")
    assert new_project(folder, "birds", "--keep", keep).returncode == 0
    assert {path.name for path in folder.glob("src/*")} == {"birds", "hydra_plugins", "losslab"}
    naming = {path.name for path, text in contents(folder).items() if OLD.encode() in text}
    assert naming <= {"CHANGELOG.md", "moved.yaml", "new_project.py", "test_new_project.py"}
    assert sorted(path.stem for path in folder.glob("conf/experiment/*")) == experiments.split()
    assert f"- experiment: {default}\n" in (folder / "conf/train.yaml").read_text()
    assert (folder / "conf/data/fashion_mnist.yaml").exists() and not list(folder.rglob("*fence*"))


@pytest.mark.parametrize("example", ["fence", "mnist", "alexnet", "linear", "text"])
def test_a_fork_is_small_and_merges_a_change_to_every_file_of_the_library(tmp_path, example):
    def git(line):
        subprocess.run([*GIT, *line.split()], cwd=folder, check=True)

    folder = clone(tmp_path / "clone")
    git("branch upstream")
    library = [*folder.glob("src/losslab/**/*.py"), *folder.glob("tests/**/*.py")]
    library = [path for path in library if path.parent.name != "examples"]
    library += [folder / "CHANGELOG.md", folder / "scripts/new_project.py"]
    assert new_project(folder, "birds", "--keep", example).returncode == 0
    assert sum(path.read_text().count("\n") for path in folder.glob("src/birds/**/*.py")) < 400
    for line in ("add -A", "commit -qm fork", "branch fork", "checkout -q upstream"):
        git(line)
    for path in library:
        path.write_text(path.read_text().replace("\n", "  # fixed\n"))
    fixed = [path.read_text() for path in library]
    for line in ("commit -qam fixes", "checkout -q fork", "merge -q --no-edit upstream"):
        git(line)
    assert [path.read_text() for path in library] == fixed


@pytest.mark.slow
def test_the_new_project_passes_its_tests_and_trains(tmp_path):
    sandbox = Sandbox(tmp_path)
    assert new_project(sandbox.clone, "birds", "--keep", "mnist").returncode == 0
    sandbox.install("-e", sandbox.clone)
    make = ["make", "-C", sandbox.clone, f"VENV={sandbox.venv}", "--assume-old=install"]
    assert "birds train" in sandbox.run("birds", "--help")
    sandbox.run(*make, "test")
    sandbox.run(*make, "train", "ARGS=paths.data=$$LOSSLAB_DATA")
    assert len(list(sandbox.clone.glob("logs/mnist/*/loss.png"))) == 1
