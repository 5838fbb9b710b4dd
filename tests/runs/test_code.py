"""A run keeps its code, and no verb passes off an edit as the run's own."""

import importlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import GIT, assert_same_training

from losslab.runs.code import digest_of, versions_of
from losslab.runs.folder import Run

MODEL = """
import toy
from mine import secret

class Net(toy.ToyRegressor):
    def forward(self, x):
        return super().forward(x) + 0
"""
OWN = "experiment=toy_table model._target_=mine.net.Net"


def forget():
    """What a new process would do."""
    for name in [name for name in sys.modules if name.split(".")[0] == "mine"]:
        del sys.modules[name]
    importlib.invalidate_caches()


def edit(old, new):
    Path("mine/net.py").write_text(MODEL.replace(old, new))
    forget()


@pytest.fixture
def run(train, monkeypatch, tmp_path):
    files = {"net.py": MODEL, "__init__.py": "", "unused.py": "", "secret.py": "KEY = 1"}
    Path("mine").mkdir()
    for name, text in files.items():
        Path("mine", name).write_text(text)
    Path(".gitignore").write_text("run\n")
    subprocess.run([*GIT, "init", "-q"], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    run = train(OWN)
    columns = run.data_info().columns
    Path("new.csv").write_text(f"{','.join(columns)}\n{','.join('1' * len(columns))}\n")
    yield run
    forget()


def test_comments_docstrings_and_layout_are_no_change():
    plain = digest_of(b"def f(x):\n    return x + 1")
    assert digest_of(b'"""A."""\n# B\ndef f(\n x,\n):\n  "C"\n  return (x+1)  # D\n') == plain
    assert digest_of(b"def f(x):\n    return x + 2") != plain


def test_a_run_keeps_what_it_imported_but_nothing_that_git_ignores(run, train):
    kept = {path.name for path in (run.path / "code/mine").iterdir()}
    assert kept == {"__init__.py", "net.py", "secret.py"}
    assert (run.path / "code/mine/net.py").read_text() == MODEL
    assert run.packages()["torch"] == importlib.metadata.version("torch")
    Path(".gitignore").write_text("secret.py\n")
    train(OWN, folder="second")
    assert {path.name for path in Path("second/code/mine").iterdir()} == kept - {"secret.py"}


def test_a_file_that_git_ignores_is_todays_and_its_edit_is_refused(run, train, cli):
    Path(".gitignore").write_text("secret.py\n")
    train(OWN, folder="second")
    assert cli("predict second new.csv --code run").out == cli("predict run new.csv").out
    Path("mine/secret.py").write_text("KEY = 2")
    for options in ("", "--code run"):
        assert "has no copy" in cli(f"predict second new.csv {options}", status=2).err
    cli("predict second new.csv --code today")


def test_an_edit_that_changes_outputs_needs_a_choice(cli, run):
    def predicted(options=""):
        return float(cli(f"predict run new.csv {options}").out.split(",")[-1])

    before = predicted()
    edit("+ 0", "+ 0  # a comment")
    Path("mine/unused.py").write_text("x = 1")
    assert not cli("predict run new.csv").err and "Code: the same" in cli("diff run").out
    edit("+ 0", "* 1")
    assert predicted() == before and "mine/net.py changed" in cli("evaluate run").err
    edit("+ 0", "+ 5")
    for line in ("predict run new.csv", "export run"):
        error = cli(line, status=2).err
        assert "mine/net.py" in error and "--code run" in error
    assert predicted("--code run") == before
    assert predicted("--code today") == pytest.approx(before + 5)
    assert not list(run.path.rglob("__pycache__"))


def test_after_an_edited_resume_all_scores_are_of_the_new_code(cli, run):
    edit("+ 0", "+ 100")
    earlier_best = run.best.read_bytes()
    cli("resume run trainer.max_epochs=4")
    assert run.best.with_name("best.code1.ckpt").read_bytes() == earlier_best
    result = run.result()
    assert result["best_epoch"] == 3 and len(versions_of(result)) == 2
    assert min(result["metrics"].values()) > 50  # Every prediction is now off by about 100.
    assert {"val/loss", "test/loss"} <= result["metrics"].keys()
    assert "+ 0" in (run.path / "code/mine/net.py").read_text()
    assert "+ 100" in (run.path / "code.2/mine/net.py").read_text()
    assert not cli("predict run new.csv").err


def test_diff_shows_the_edit_and_its_command_repeats_the_run(cli, run, train):
    edit("+ 0", "+ 5")
    train(f"{OWN} optimizer.lr=0.5", folder="other")
    shown = cli("diff run other").out
    assert "optimizer.lr: 0.02 -> 0.5" in shown and "samples cannot be compared" in shown
    for each in (shown, cli("diff run").out):
        assert "\n+        return super().forward(x) + 5" in each
    _, _, *arguments = shlex.split(shown.splitlines()[-1])
    cli(shlex.join(arguments))
    [entry] = json.loads(cli("list --json").out)
    assert_same_training(Run(entry["source"]), run)
    shown = cli("diff run latest").out
    assert "Settings: the same" in shown and "mine/net.py" not in shown
