"""Tells split folders from class folders, and lists the images in them."""

import logging
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from losslab.data.splits import Splits
from losslab.errors import UsageError, require
from losslab.images.decoding import count_endings, find_files, is_image, is_visible, report_skipped

log = logging.getLogger(__name__)
SPLIT_WORD = re.compile(r"(train|test|val)(?:ing|id|idation)?(?:set|data)?")
# The key data.folders: "classes", or the folders of each split. None reads it from the layout.
Folders = Literal["classes"] | dict[str, str | list[str]] | None


class Listing(NamedTuple):
    classes: list[str]
    files: list[str]
    labels: np.ndarray
    given: Splits  # The indices of the files in each split's folders.
    parents: dict[Path, str | None]  # Each folder that holds class folders, with its split if any.
    skipped: Counter[str]


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def unwrapped(folder: Path) -> Path:
    """Descends through folders that have only one subfolder, as in seg_train/seg_train/."""
    while len(inner := subfolders(folder)) == 1 and not folder.resolve().is_relative_to(
        inner[0].resolve()  # A link back up the tree would never end.
    ):
        folder = inner[0]
    return folder


def split_named(name: str) -> str | None:
    """The split that a word of the name stands for, as in training_set, seg_test or ValData."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {match[1] for word in words if (match := SPLIT_WORD.fullmatch(word.lower()))}
    return splits.pop() if len(splits) == 1 else None


def recognise_splits(root: Path, asks: bool) -> dict[Path, str]:
    """The split folders in `root`, or none if it has class folders. Stops if both readings fit."""
    folders = subfolders(root)
    inner = {folder: subfolders(unwrapped(folder)) for folder in folders}
    nested = [folder for folder in folders if len(inner[folder]) >= 2]
    named = {folder: split for folder in nested if (split := split_named(folder.name))}
    all_named = all(split_named(folder.name) for folder in folders)
    # One folder is enough if it is called just "train", say, and has no images of its own.
    plain = {
        folder: split
        for folder, split in named.items()
        if SPLIT_WORD.fullmatch(folder.name.lower())
        and not any(is_image(path.name) for path in folder.iterdir())
    }
    is_each_clear = len(set(named.values())) == len(nested)
    if is_each_clear and (plain or all_named or len(named) >= 2) and named:
        return named
    if not asks:
        return plain
    for folder in nested:
        if len({split_named(path.name) for path in inner[folder]} - {None}) >= 2:
            raise UsageError(
                f"{unwrapped(folder)} has split folders inside it. Set data.root to a folder that "
                "holds train/CLASS/ and test/CLASS/.\n"
                f"To take {folder.name} for one class, and ignore its splits: data.folders=classes"
            )
    names = [path.name for folder in nested for path in inner[folder]]
    if not (named or len(set(names)) < len(names) or (all_named and len(folders) >= 2)):
        return {}
    shown = ", ".join(folder.name for folder in folders[:5]) + ", ..." * (len(folders) > 5)
    as_splits = "each needs a folder for each class"
    if nested:
        example = {split: folder.name for folder, split in named.items()}
        unused = [split for split in ("train", "test", "val") if split not in example]
        example |= zip(unused, (path.name for path in nested if path not in named), strict=False)
        pairs = ",".join(f'{split}:"{name}"' for split, name in example.items())
        as_splits = "say which is which, as in " + shlex.quote(f"data.folders={{{pairs}}}")
    raise UsageError(
        f"the folders in {root} ({shown}) could be classes or splits.\n"
        f"If they are classes, set data.folders=classes\nIf they are splits, {as_splits}"
    )


def class_parents(root: Path, folders: Folders, asks: bool) -> dict[Path, str | None]:
    """Each folder that holds the class folders, with its split if it has one."""
    top = unwrapped(root)
    if folders is None or folders == "classes":
        splits = {} if folders else recognise_splits(top, asks)
    else:
        is_valid = hasattr(folders, "keys") and folders.keys() <= {"train", "val", "test"}
        require(is_valid, "data.folders must be null, classes, or as {train:A,val:B,test:[C,D]}")
        pairs = [(name, split) for split in folders for name in np.ravel(folders[split])]
        splits = {top / str(name): split for name, split in pairs}
        require(len(splits) == len(pairs), "data.folders names a folder twice")
        for path in splits:
            require(path.is_dir(), f"data.folders names {path}, which is not a folder")
    if not splits:  # The only folder in `root` may still be a split, such as test/.
        return {top: split_named(top.relative_to(root).as_posix())}
    for other in sorted(set(subfolders(top)) - set(splits)) if not folders else ():
        log.warning("%s is left out: it is not a split with a folder for each class", other)
    return {unwrapped(path): splits[path] for path in sorted(splits)}


def list_folder(root: Path, folders: Folders, asks: bool, without_test: bool) -> Listing:
    require(root.is_dir(), f"data.root={root} is not a folder")
    parents = class_parents(root, folders, asks)
    unread = tuple(f"{path}/" for path in parents if without_test and parents[path] == "test")
    parents = {path: split for path, split in parents.items() if f"{path}/" not in unread}
    require(parents, f"{root} has no train folder")
    first = next(iter(parents))
    classes = [folder.name for folder in subfolders(first)]
    require(len(classes) >= 2, f"data.root: {root} needs a folder for each of 2 or more classes")
    files: list[str] = []
    labels: list[int] = []
    given: Splits = {}
    for parent, split in parents.items():
        differing = sorted(set(classes) ^ {folder.name for folder in subfolders(parent)})
        require(not differing, f"{first} and {parent} differ in the classes {', '.join(differing)}")
        start = len(files)
        for label, name in enumerate(classes):
            found = find_files(parent / name)
            if not (images := list(filter(is_image, found))):
                report_skipped(count_endings(found))
                raise UsageError(f"{parent / name} holds no images")
            files += images
            labels += [label] * len(images)
        if split:
            given[split] = np.r_[given.get(split, np.arange(0)), start : len(files)]
    others = set(find_files(root)) - set(files)
    skipped = count_endings(sorted(file for file in others if not file.startswith(unread)))
    report_skipped(skipped)
    return Listing(classes, files, np.array(labels), given, parents, skipped)
