"""Split folders are never taken for classes, and no file is skipped in silence."""

import re
from pathlib import Path

import pytest
from helpers import make_images

from losslab.data.seen import SeenSamples
from losslab.errors import UsageError
from losslab.images.data import ImageData
from losslab.images.folder import ImageFolderData


def folder_with(*parents, **options):
    """Each of `parents` gets three images in each of the folders cat/ and dog/."""
    for seed, parent in enumerate(parents):
        make_images(Path("root", parent), ("cat", "dog"), count=3, seed=seed)
    return ImageFolderData("root", **options)


def folders_by_split(data):
    files, given = data.listing.files, data.listing.given
    parents = [Path(file).parents[1].relative_to("root").as_posix() for file in files]
    return {split: {parents[at] for at in indices} for split, indices in given.items()}


@pytest.mark.parametrize(
    "layout",
    [
        {"train": "training_set", "test": "test_set"},
        {"train": "seg_train/seg_train", "test": "seg_test/seg_test"},
        {"train": "archive/train", "test": "archive/test"},
        {"train": "training_data/train", "val": "training_data/valid"},
        {"train": "TrainData", "val": "val2017", "test": "TESTSET"},
        {"test": "test"},
    ],
)
def test_split_folders_are_recognised(layout):
    data = folder_with(*layout.values())
    assert data.classes == ["cat", "dog"]
    assert folders_by_split(data) == {split: {name} for split, name in layout.items()}


@pytest.mark.parametrize(
    "parents", [("part1", "part2"), ("holdout", "train"), ("train_a", "train_b"), ("a/a", "b/b")]
)
def test_two_readings_are_a_question_that_either_override_settles(parents):
    with pytest.raises(UsageError, match=r"(?s)data.folders=classes.*data.folders=\{train:"):
        folder_with(*parents).describe()
    first, second = (parent.partition("/")[0] for parent in parents)
    assert ImageFolderData("root", folders="classes").classes == [first, second]
    both = ImageFolderData("root", folders={"train": [first, second]})
    assert both.classes == ["cat", "dog"] and folders_by_split(both) == {"train": set(parents)}


def test_the_printed_override_works(train):
    folder_with("part1", "part 2")
    line = "data=image_folder data.root=root data.num_workers=0 trainer.max_epochs=1"
    [override] = re.findall(r"'data.folders=.*'", train(line, status=2).output.err)
    assert train(f"{line} {override}", folder="again").data_info().classes == ["cat", "dog"]


def test_splits_without_class_folders_are_not_classes():
    make_images(Path("root"), ("train", "test"))
    with pytest.raises(UsageError, match="each needs a folder for each class"):
        ImageFolderData("root").describe()


def test_a_class_may_have_subfolders_of_its_own():
    make_images(Path("root/cat"), ("siamese", "tabby"))
    make_images(Path("root/dog"), ("pug", "husky"), seed=1)
    assert ImageFolderData("root").classes == ["cat", "dog"]


def test_a_released_run_keeps_its_reading_of_an_ambiguous_layout():
    data = folder_with("indoor", "outdoor")
    data.use_seen(SeenSamples(fitted={"levels": None}, is_own=True))
    assert data.classes == ["indoor", "outdoor"]


def test_the_description_counts_every_file():
    data = folder_with("train", "test", size=8, channels=3)
    make_images(Path("root"), ("unlabelled",), count=4)
    for name in ("labels.csv", "train/cat/a.txt", "train/b.txt", "test/dog/.DS_Store", "LICENSE"):
        Path("root", name).touch()
    Path("root/train/cat/9.png").write_bytes(Path("root/train/cat/0.png").read_bytes())
    assert data.describe() == [
        "Folder: root",
        "Layout: test/CLASS/ (test), train/CLASS/ (train)",
        "Re-saved and resized images count as copies, unless data.near_copies=false",
        "Skipped files: 9 (4 .png, 2 .txt, 1 with no ending, 1 .csv, 1 hidden)",
        "13 images, read as 8 x 8 px, RGB; copies of another image: 1",
        "  cat: 7",
        "  dog: 6",
    ]
    assert ImageData().describe() == []


@pytest.mark.parametrize(
    "parents", [["data/train", "data/test", "samples"], ["a/train", "a/test", "b/train", "b/test"]]
)
def test_splits_inside_a_class_are_a_question(parents):
    with pytest.raises(UsageError, match="has split folders inside it"):
        _ = folder_with(*parents).splits
