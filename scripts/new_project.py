"""Turns a fresh clone into your own project. Needs only the standard library and git."""

import argparse
import keyword
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLD = "losslab"
# An example owns the files whose names start with its own, or with one of these.
EXAMPLES = {
    "fence": [],
    "mnist": ["fashion_mnist"],
    "alexnet": ["fashion_mnist"],
    "linear": ["points", "loss_grid"],
}
READY_TO_RUN = {"alexnet": "alexnet_small"}  # the full one needs a folder of pictures
# Importable names that constraints.txt does not show.
TAKEN = """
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
    if name in {*sys.stdlib_module_names, *TAKEN.split(), *(p.replace("-", "_") for p in pinned)}:
        return "would shadow a standard module, a dependency or a folder of the project"
    return "is the project's name already" if name == OLD else None


def owns(example: str, path: Path) -> bool:
    stem = path.name.removeprefix("test_")
    return any(fnmatch(stem, f"{start}[._]*") for start in [example, *EXAMPLES[example]])


def main() -> None:
    experiments = sorted(path.stem for path in (ROOT / "conf/experiment").glob("*.yaml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the package and its command")
    parser.add_argument(
        "--keep",
        nargs="+",
        action="extend",
        metavar="EXAMPLE",
        help=f"of {', '.join(EXAMPLES)}; the first becomes the default (default: all)",
    )
    options = parser.parse_args()
    wanted = " ".join(options.keep or EXAMPLES).replace(",", " ").split()
    kept = [name.partition("_")[0] for name in wanted]
    if not wanted or not set(wanted) <= set(experiments) or not set(kept) <= EXAMPLES.keys():
        parser.error(f"--keep takes any of {', '.join(EXAMPLES)}")
    if problem := name_problem(options.name):
        parser.error(f"{options.name!r} {problem}")
    if git("status", "--porcelain"):
        parser.error("there are uncommitted changes: commit or stash them first")

    dropped = [example for example in EXAMPLES if example not in kept]
    # In the docs, what concerns a dropped example or this script is always a whole line.
    marks = [rf"experiment={name}|examples/{name}|^[|-] `{name}" for name in dropped]
    outdated = re.compile("|".join([*marks, "new_project"]))
    default = READY_TO_RUN.get(wanted[0], wanted[0])
    for path in (ROOT / name for name in git("ls-files", "-z").split("\0") if name):
        owners = {example for example in EXAMPLES if owns(example, path)}
        if (owners and owners.isdisjoint(kept)) or "new_project" in path.name:
            path.unlink()
            continue
        content = path.read_bytes()
        if path.suffix == ".md":
            lines = content.decode().splitlines(keepends=True)
            content = "".join(line for line in lines if not outdated.search(line)).encode()
        if path == ROOT / "conf/train.yaml":
            content = re.sub(rb"(- experiment: )\w+", rb"\g<1>" + default.encode(), content)
        if b"\0" not in content:
            for case in (str.lower, str.upper):
                content = content.replace(case(OLD).encode(), case(options.name).encode())
            path.write_bytes(content)
    (ROOT / "src" / OLD).rename(ROOT / "src" / options.name)
    print(f"This is now {options.name}, and trains {default} by default.")
    print("Next: make format test, then git add -A and commit.")


if __name__ == "__main__":
    main()
