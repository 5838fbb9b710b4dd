"""Turns a fresh clone into your own project. Needs only the standard library and git.

It leaves the library, its tests and this script alone, so that `git merge` brings later fixes.
"""

import argparse
import keyword
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY, EXAMPLES = "losslab", "losslab_examples"
DEFAULT = "fence"
READY_TO_RUN = {"alexnet": "alexnet_small"}  # The full AlexNet needs a folder of images.
# A project with one of these names would shadow a module or folder that constraints.txt omits.
RESERVED_NAMES = """
    absl aiohttp antlr4 attr attrs click conf conftest data docs filelock fsspec functorch google
    grpc helpers hydra hydra_plugins jinja2 joblib lightning lightning_fabric lightning_utilities
    logs markdown mpl_toolkits mpmath networks networkx nvidia optuna packaging pandas pip pluggy
    pygments pylab requests scipy scripts setuptools src submitit sympy test tests torchgen toy tqdm
    triton typing_extensions untuned werkzeug yaml
"""


def git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"this needs a git clone: {done.stderr.strip()}")
    return done.stdout


def name_problem(name: str) -> str | None:
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name) or keyword.iskeyword(name):
        return "is not a package name: use lower-case letters, digits and _, and no keyword"
    pinned = re.findall(r"^[\w-]+", (ROOT / "constraints.txt").read_text().lower(), re.MULTILINE)
    if name in {
        *sys.stdlib_module_names,
        *RESERVED_NAMES.split(),
        *(p.replace("-", "_") for p in pinned),
    }:
        return "would shadow a standard module, a dependency or a folder of the project"
    return "is the library's or the examples' name" if name in (LIBRARY, EXAMPLES) else None


def example_of(path: Path) -> str | None:
    """The example that a file belongs to, judged by its folder, its name or its `_target_`."""
    if path.is_relative_to(ROOT / "src" / EXAMPLES):
        return path.relative_to(ROOT / "src" / EXAMPLES).parts[0]
    if path.parent.name in ("examples", "images", "experiment", "model"):
        return re.split(r"[._]", path.name.removeprefix("test_"))[0]
    if path.parent == ROOT / "conf/data":
        found = re.search(rf"{EXAMPLES}\.(\w+)", path.read_text())
        return found[1] if found else None
    return None


def rewritten(path: Path, text: str, name: str, dropped: list[str], default: str) -> str:
    """The file's text with the package renamed, and without doc lines about dropped examples."""
    if path == ROOT / "conf/moved.yaml":
        # The new line goes first to avoid merge conflicts, as the template appends at the end.
        return re.sub(r"^(?=\w)", f"{EXAMPLES}: {name}\n", text, count=1, flags=re.MULTILINE)
    if path.suffix == ".md" and dropped:  # The docs give each example's mention its own line.
        mentions = "|".join(rf"experiment={each}|examples/{each}|^[|-] `{each}" for each in dropped)
        text = "".join(line for line in text.splitlines(True) if not re.search(mentions, line))
    text = text.replace(EXAMPLES, name)
    if path == ROOT / "conf/train.yaml":
        text = re.sub(r"(?<=- experiment: )\w+", default, text)
    if path == ROOT / "pyproject.toml":
        text = text.replace(f'name = "{LIBRARY}"', f'name = "{name}"')
        text = text.replace(
            "[project.scripts]\n", f'[project.scripts]\n{name} = "{LIBRARY}.cli:main"\n'
        )
    return text


def belongs_to_project(path: Path) -> bool:
    folders = (f"src/{EXAMPLES}", "conf", "docs", "tests/examples", "README.md", "pyproject.toml")
    return any(path.is_relative_to(ROOT / folder) for folder in folders)


def main() -> None:
    examples = sorted(path.parent.name for path in (ROOT / "src" / EXAMPLES).glob("*/__init__.py"))
    experiments = {path.stem for path in (ROOT / "conf/experiment").glob("*.yaml")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the name of your package and its command")
    parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        metavar="EXAMPLE",
        help=f"examples to keep (default: all of {', '.join(examples)}); the first runs by default",
    )
    options = parser.parse_args()
    if not examples:
        parser.error(f"src/{EXAMPLES} is gone: this project has its name already")
    wanted = " ".join(options.keep or [DEFAULT, *examples]).replace(",", " ").split()
    kept = {name.partition("_")[0] for name in wanted}
    if not wanted or not set(wanted) <= experiments:
        parser.error(f"--keep takes any of {', '.join(examples)}")
    if problem := name_problem(options.name):
        parser.error(f"{options.name!r} {problem}")
    if git("status", "--porcelain"):
        parser.error("there are uncommitted changes: commit or stash them first")

    dropped = [example for example in examples if example not in kept]
    default = READY_TO_RUN.get(wanted[0], wanted[0])
    for path in filter(
        belongs_to_project, (ROOT / name for name in git("ls-files", "-z").split("\0"))
    ):
        if example_of(path) in dropped:
            path.unlink()
        elif path.suffix in (".md", ".py", ".toml", ".yaml"):
            text = path.read_text(encoding="utf-8")
            path.write_text(rewritten(path, text, options.name, dropped, default), encoding="utf-8")
    for example in dropped:
        shutil.rmtree(ROOT / "src" / EXAMPLES / example)  # This also removes untracked caches.
    (ROOT / "src" / EXAMPLES).rename(ROOT / "src" / options.name)
    print(f"This is now {options.name}, and trains {default} by default.")
    print("Next: make format test, then git add -A and commit.")


if __name__ == "__main__":
    main()
