"""The project as a whole: its layers, its docs and its wheel."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from helpers import ROOT, SUPPORT, TOY, Sandbox, make_images, snapshot

from losslab.config import PACKAGE
from losslab.runs.folder import Run
from losslab.verbs import VERBS

# Each folder may import only those before it, so the core imports no feature.
CORE = """errors console verbs accumulator files curves config process data runs
    lightning_patches models callbacks training"""
FEATURES = "images tables check inference compare sweeps"
LAYERS = [*CORE.split(), *FEATURES.split(), "cli", "__main__"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = (ROOT / "docs/your-project.md").read_text()
TUTORIAL_FILES = re.findall(r"`((?:src|conf)/\S+)`:\n\n```\w+\n(.*?)```", TUTORIAL, re.DOTALL)


def imports(source):
    """Every module that the source may import: `from a import b` gives both a and a.b."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def library():
    """Module -> what it imports."""
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): set(imports(path.read_text()))
        for path in PACKAGE.rglob("*.py")
    }


def test_imports_are_found_in_every_form():
    source = "import a.b\ndef f():\n    from c import d"
    assert set(imports(source)) == {"a.b", "c", "c.d"}


def test_the_library_imports_no_other_package_of_the_project():
    others = {path.parent.name for path in ROOT.glob("src/*/__init__.py")} - {"losslab"}
    imported = {name.partition(".")[0] for names in library().values() for name in names}
    assert others and not others & imported
    assert not any("unittest" in name for name in imported)


def test_imports_run_one_way():
    graph = library()
    assert len(list(TopologicalSorter(graph).static_order())) > len(graph)  # or it raises
    del graph["losslab.data.images"]  # It is only the documented path of a feature's class.
    for module, names in graph.items():
        layers = [name.split(".")[1] for name in (module, *names & graph.keys()) if "." in name]
        places = [LAYERS.index(layer) for layer in layers]
        assert not places or places[0] == max(places), module


def test_curves_and_configs_import_neither_torch_nor_lightning():
    found = [
        names for module, names in library().items() if re.match(r"losslab.(curves|config)", module)
    ]
    assert found and not [name for names in found for name in names if "torch" in name]


def test_the_cores_private_apis_are_in_one_folder():
    def private_names(path):
        nodes = ast.walk(ast.parse(path.read_text()))
        names = (getattr(node, "attr", None) or getattr(node, "name", None) or "" for node in nodes)
        return {name for name in names if re.fullmatch(r"_[A-Za-z]\w*[^_]", name)} - {"_exit"}

    core = [path for name in CORE.split() for path in PACKAGE.glob(f"{name}/**/*.py")]
    assert {path.parent.name for path in core if private_names(path)} == {"lightning_patches"}


def commands(text):
    return re.findall(rf"(?:^|`|-m )losslab ((?:{'|'.join(VERBS)}) [^`#\n>]*)", text, re.MULTILINE)


def write_tutorial(root):
    for name, code in TUTORIAL_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(code)


DOCUMENTED = sorted({line.strip() for page in PAGES for line in commands(page.read_text())})
COMPOSING = [line for line in DOCUMENTED if line.startswith(("train", "check"))]


@pytest.mark.parametrize("line", COMPOSING)
def test_a_documented_config_composes(cli, tmp_path, line):
    _, *words = shlex.split(line)
    for extra in re.findall("joblib|optuna|submitit", line):
        pytest.importorskip(extra)
    write_tutorial(tmp_path)
    if {"-m", "search=optuna"} & {*words}:  # take each sweep's first value
        words = [re.sub(r"(tag\(log,)?interval\(", "", word) for word in words]
        words = [w if "[" in w else w.partition(",")[0] for w in words if w != "-m"]
    words = [word for word in words if word != "--json"]
    assert "optimizer" in cli(f"train --config-dir conf {shlex.join(words)} --cfg job").out


@pytest.mark.parametrize("line", [line for line in DOCUMENTED if line not in COMPOSING])
def test_a_documented_command_works_on_a_real_run(cli, classifier, regressor, line):
    """The docs' placeholders are made into real files."""
    for word, package in {"onnx": "onnxscript", "n_trials": "optuna"}.items():
        if word in line:
            pytest.importorskip(package)
    shutil.copytree((regressor if ".csv" in line else classifier).path, "RUN")
    shutil.copytree("RUN", "logs/first")
    shutil.copytree("RUN", "logs/sweeps/0")
    images = make_images(Path("DIR"), classes=("ant", "bee", "cat"), count=2)
    shutil.copytree(images, "more_photos")
    for name in re.findall(r"\S+\.(?:jpg|png)", line):
        shutil.copy(images / "ant/0.png", name)
    for name in re.findall(r"\S+\.csv", line):
        Path(name).write_text("a,b,loss,val_loss,fit,held_out\n1,2,3,4,5,6\n")
    if "prompt.txt" in line:
        Path("prompt.txt").write_text("to be or not to be " * 50)
        shutil.rmtree("RUN")
        cli(
            "train experiment=text data.file=prompt.txt trainer.max_steps=1 trainer.val_check_interval=1 model.depth=1 hydra.run.dir=RUN"
        )
    if "SWEEP" in line:
        kind = "search=optuna hydra.sweeper.n_trials=1" if "n_trials" in line else "-m"
        cli(f"train {TOY} {kind} trainer.max_epochs=1 hydra.sweep.dir=SWEEP")
    cli(re.sub(r"(max_epochs|n_trials|resolution)([= ])\d+", r"\1\g<2>3", line))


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


@pytest.mark.slow
def test_training_needs_no_posix_module_and_no_fork():
    posix = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
    for path in ROOT.glob("src/**/*.py"):
        at_the_top = "\n".join(
            re.findall(r"^(?:import .*|from \S+ import \w+)", path.read_text(), re.M)
        )
        assert not posix & set(imports(at_the_top)), path
    program = (
        "import runpy, losslab.data.batches as batches; batches.START_METHOD = 'spawn';"
        "runpy.run_module('losslab', run_name='__main__')"
    )
    make_images(Path("images"))
    line = f"train {TOY} data=image_folder data.root=images data.size=8 data.num_workers=1"
    environment = os.environ | {"PYTHONPATH": str(SUPPORT)}
    command = [sys.executable, "-c", program, *shlex.split(line), "trainer.max_epochs=1"]
    subprocess.run(command, env=environment, check=True)
