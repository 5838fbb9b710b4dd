"""The project as a whole: its layers, its docs and its wheel."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, Sandbox, snapshot

from losslab.cli import VERBS
from losslab.config.settings import PACKAGE
from losslab.runs.folder import Run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = (ROOT / "docs/your-project.md").read_text()
TUTORIAL_FILES = re.findall(r"`((?:src|conf)/\S+)`:\n\n```\w+\n(.*?)```", TUTORIAL, re.DOTALL)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_analysis_and_plots_import_neither_torch_nor_lightning():
    paths = [*PACKAGE.glob("analysis/*.py"), *PACKAGE.glob("plots/*.py")]
    assert paths and not [(p, name) for p in paths for name in imports(p) if "torch" in name]


def test_the_core_imports_no_example():
    example = re.compile(r"fence|mnist|alexnet|linear|\bpoints|loss_grid")
    core = [path for path in PACKAGE.rglob("*.py") if not example.search(path.name)]
    assert core and not [(p, name) for p in core for name in imports(p) if example.search(name)]


def commands(text):
    return re.findall(rf"(?:^|`|-m )losslab ((?:{'|'.join(VERBS)}) [^`#\n>]*)", text, re.MULTILINE)


def write_tutorial(root):
    for name, code in TUTORIAL_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(code)


@pytest.mark.parametrize(
    "line", sorted({c.strip() for p in PAGES for c in commands(p.read_text())})
)
def test_a_command_in_the_docs_parses_and_composes(cli, tmp_path, line):
    verb, *words = shlex.split(line)
    if verb != "train":  # these get as far as looking for the run, which is not there
        assert re.search("is not a run|does not exist", cli(line, status=2).err)
        return
    for extra in re.findall("joblib|optuna|submitit", line):
        kind = "sweeper" if extra == "optuna" else "launcher"
        pytest.importorskip(f"hydra_plugins.hydra_{extra}_{kind}")
    write_tutorial(tmp_path)
    if "-m" in words:  # take each sweep's first value
        words = [w if "[" in w else w.partition(",")[0] for w in words if w != "-m"]
    assert "optimizer" in cli(f"train --config-dir conf {shlex.join(words)} --cfg job").out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.slow
def test_the_tutorials_own_code_runs(tmp_path):
    sandbox = Sandbox(tmp_path)
    assert len(TUTORIAL_FILES) == 5
    write_tutorial(sandbox.clone)
    sandbox.install("-e", sandbox.clone)
    for line in commands(TUTORIAL):
        sandbox.run("losslab", *shlex.split(line), cwd=sandbox.clone)
    assert Run(sandbox.clone / "logs/first").result()["metrics"]["test/acc"] > 0.9
    [notebook] = re.findall(r"```python\n(import pytorch_lightning.*?)```", TUTORIAL, re.DOTALL)
    sandbox.run("python", "-c", notebook, cwd=sandbox.clone)
    assert len(Run(sandbox.clone / "logs/notebook").history()) == 20


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_under_the_current_folder(tmp_path, source):
    sandbox = Sandbox(tmp_path)
    if source == "wheel":
        sandbox.pip("wheel", sandbox.clone)
        sandbox.install(*tmp_path.glob("*.whl"))
    else:
        sandbox.install(f"git+{sandbox.clone.as_uri()}")
    before = snapshot(sandbox.clone)
    Path("mine/debug").mkdir(parents=True)
    Path("mine/debug/mine.yaml").write_text("# @package _global_\ndefaults: [one_batch]\nseed: 7\n")
    sandbox.run("losslab", "train", "--config-dir", "mine", "debug=mine")
    [folder] = Path("logs").glob("*/*")
    assert Run(folder).config()["seed"] == 7 and Run(folder).result()["status"] == "finished"
    assert snapshot(sandbox.clone) == before
