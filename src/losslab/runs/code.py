"""Keeps the project's source files that a run has imported, and tells whether they have changed.

A file is named by its import path, such as `my_project/model.py`, so Python can import the copies.
"""

import ast
import hashlib
import site
import subprocess
import sys
import sysconfig
from collections import defaultdict
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from losslab.files.atomic import replacing
from losslab.runs.folder import Result, Run

Digests = dict[str, str]  # A hash of each file's meaning, by its name.


class Source(NamedTuple):
    path: Path
    content: bytes
    digest: str


# A sweep imports a file once, so its later jobs must not record an edit that they do not run.
first_read: dict[str, tuple[ModuleSpec, Source]] = {}


def digest_of(content: bytes) -> str:
    """A hash of a source file that ignores its comments, docstrings and layout."""
    with suppress(SyntaxError, ValueError):
        tree = ast.parse(content)
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [each for each in body if not has_no_effect(each)]
        content = ast.unparse(tree).encode(errors="backslashreplace")
    return hashlib.sha256(content).hexdigest()[:12]


def has_no_effect(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


@cache
def installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(str(Path(each) / "_")[:-1] for each in folders)  # Each ends with a separator.


def is_own(module: str, file: str) -> bool:
    """Whether a module is the project's. Of losslab itself, only the models count."""
    is_library = module.split(".")[0] in ("losslab", "hydra_plugins")
    is_library &= not module.startswith("losslab.models.")
    is_installed = file.startswith(installed_folders()) or "site-packages" in file
    return file.endswith(".py") and not (is_library or is_installed or module == "__main__")


def imported_sources() -> dict[str, Source]:
    sources = {}
    for module in list(sys.modules.values()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if not (isinstance(spec, ModuleSpec) and is_own(spec.name, spec.origin or "")):
            continue
        path = Path(spec.origin or "")
        name = spec.name.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
        if name not in first_read or first_read[name][0] is not spec:
            if not path.is_file():
                continue
            content = path.read_bytes()
            first_read[name] = spec, Source(path, content, digest_of(content))
        sources[name] = first_read[name][1]
    return dict(sorted(sources.items()))


def ignored_by_git(sources: dict[str, Source]) -> set[str]:
    by_root = defaultdict(list)
    for name, source in sources.items():
        by_root[source.path.parents[name.count("/")]].append(name)
    ignored = set()
    for root, names in by_root.items():
        if not Run(root.parent).result_file.exists():  # A run's own copies were checked before.
            with suppress(OSError):  # There may be no git.
                command, asked = ["git", "check-ignore", "--stdin", "-z"], "\0".join(names).encode()
                done = subprocess.run(command, cwd=root, input=asked, capture_output=True)
                ignored |= set(done.stdout.decode().split("\0"))
    return ignored


def save_code(folder: Path, known: Digests) -> Digests:
    """Copies the imported files that are not `known` yet, and returns the digests of all."""
    new = {name: each for name, each in imported_sources().items() if name not in known}
    for name in new.keys() - ignored_by_git(new):
        with replacing(folder / name) as file:
            file.write(new[name].content)
    return known | {name: each.digest for name, each in new.items()}


def installed_packages() -> dict[str, str]:
    # The folders' names are enough. Reading each package's metadata would be much slower.
    names = (each.stem for folder in sys.path[::-1] for each in Path(folder).glob("*.dist-info"))
    return dict(name.partition("-")[::2] for name in names)


def versions_of(result: Result) -> list[Digests]:
    """The code that a run began with, and then that of each resume that found it changed.

    The list is empty for a run from before version 0.4.
    """
    return result.get("provenance", {}).get("code", [])


def differing(first: Digests, second: Digests) -> list[str]:
    """The files that both have used, and that differ."""
    return [name for name in first if second.get(name, first[name]) != first[name]]


def module_name(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def todays_file(name: str) -> Path | None:
    """The file that an import would load now. This imports nothing."""
    package, *parts = module_name(name).split(".")
    spec = find_spec(package)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin else None


def changed_since(digests: Digests) -> list[str]:
    """The files that are different today, or gone."""
    paths = {name: todays_file(name) for name in digests}
    return [
        n for n, path in paths.items() if not path or digest_of(path.read_bytes()) != digests[n]
    ]
