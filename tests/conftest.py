import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TOY, write_idx
from hypothesis import settings

from losslab.cli import execute
from losslab.runs import code
from losslab.runs.folder import Run

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
REAL_DATA = Path(os.environ.get("LOSSLAB_TEST_DATA", "data")).resolve()


@pytest.fixture(scope="session")
def generated_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name in ("MNIST", "FashionMNIST"):
        write_idx(root / name / "raw")
    return root


@pytest.fixture(scope="session", autouse=True)
def untuned():
    """The command line's process-wide settings are for the tests that start a real process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("losslab.training.make.freeze_imports", lambda: None)
        # Copying every test file into every run would only slow the tests down.
        own = code.is_own
        patch.setattr(code, "is_own", lambda name, file: "test_" not in name and own(name, file))
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, generated_data):
    """Each test has its own folder, and data that needs no download."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOSSLAB_DATA", str(generated_data))


@pytest.fixture
def real_data():
    def find(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not in $LOSSLAB_TEST_DATA ({REAL_DATA})")
        return REAL_DATA / name

    return find


@pytest.fixture
def cli(capsys):
    """Runs `losslab LINE` in this process, and checks its exit status."""

    def call(line, status=0):
        capsys.readouterr()
        try:
            actual = execute(shlex.split(line))
        except SystemExit as stop:
            actual = stop.code
        out, err = capsys.readouterr()
        assert actual == status, out + err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def train(cli):
    """Trains the toy experiment, unless the overrides name another."""

    def call(overrides="", status=0, folder="run"):
        run = Run(folder)
        run.output = cli(f"train {TOY} hydra.run.dir={folder} {overrides}", status)
        return run

    return call


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for name in ("toy", "toy_table"):
        line = f"train {TOY} experiment={name} hydra.run.dir={root / name}"
        assert execute(shlex.split(line)) == 0
    return root


@pytest.fixture
def classifier(trained_once):
    """A copy of a finished run, which also shows that a run's folder can move."""
    return Run(shutil.copytree(trained_once / "toy", "classifier"))


@pytest.fixture
def regressor(trained_once):
    return Run(shutil.copytree(trained_once / "toy_table", "regressor"))
