from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_pictures
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from losslab.data.batches import FullBatch, Samples, batches
from losslab.data.image_folder import ImageFolderData
from losslab.data.splits import stratified_order, take_fold
from losslab.errors import UsageError

LABELS = st.lists(st.integers(0, 4), min_size=5, max_size=80).map(torch.tensor)


@given(LABELS, st.integers(0, 9), st.integers(2, 5))
def test_folds_validate_each_sample_exactly_once(labels, seed, folds):
    parts = [take_fold(stratified_order(labels, seed), folds, fold) for fold in range(folds)]
    everything = list(range(len(labels)))
    assert sorted(torch.cat([val for _, val in parts]).tolist()) == everything
    assert all(sorted(torch.cat(part).tolist()) == everything for part in parts)


def test_a_split_keeps_the_class_proportions():
    labels = torch.tensor([0] * 70 + [1] * 20 + [2] * 10)
    assert labels[stratified_order(labels, 0)[:20]].bincount().tolist() == [14, 4, 2]


@given(st.integers(1, 40), st.integers(1, 50))
def test_indexed_batches_equal_a_plain_loaders(count, batch_size):
    x, y = torch.rand(count, 3), torch.arange(count)
    torch.manual_seed(0)
    expected = [tuple(batch) for batch in DataLoader(TensorDataset(x, y), batch_size, shuffle=True)]
    torch.manual_seed(0)
    torch.testing.assert_close(list(batches(Samples(x, y), batch_size, shuffle=True)), expected)


def test_samples_work_in_any_loader_and_follow_a_subclass():
    class Shifted(Samples):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + 100, y

    x, y = torch.rand(4, 3), torch.arange(4)
    halves = Samples(x[:2], y[:2]) + Samples(x[2:], y[2:])
    for loader in (DataLoader(Samples(x, y), 4), batches(halves, 4)):
        torch.testing.assert_close(list(loader), [(x, y)])
    torch.testing.assert_close(list(batches(Shifted(x, y), 4)), [(x + 100, y)])


def test_a_step_that_changes_a_full_batch_leaves_the_data_alone():
    loader = FullBatch(torch.zeros(2), torch.zeros(2), times=3)
    assert [x.add_(1).sum() + y.add_(1).sum() for x, y in loader] == [4, 4, 4]


def files_of(data, split):
    return set(data.samples(split).x.tolist())


def test_class_folders_are_split_by_the_split_seed_alone(tmp_path):
    root = make_pictures(tmp_path / "pictures", classes=("car", "train"))
    make_pictures(root, classes=(".hidden",))
    (root / "car" / "._0.png").write_text("a resource fork")
    (root / "car" / "notes.txt").write_text("not a picture")
    data = ImageFolderData(str(root))
    splits = [files_of(data, split) for split in ("train", "val", "test")]
    assert data.classes == ["car", "train"]
    assert [len(split) for split in splits] == [16, 2, 2] and len(set.union(*splits)) == 20
    torch.manual_seed(1)
    assert files_of(ImageFolderData(str(root)), "val") == splits[1]
    assert files_of(ImageFolderData(str(root), split_seed=1), "val") != splits[1]


def test_given_splits_are_kept_and_must_agree_on_classes(tmp_path):
    make_pictures(tmp_path / "Train")
    make_pictures(tmp_path / "valid", count=3)
    data = ImageFolderData(str(tmp_path))
    assert [len(data.samples(split)) for split in ("train", "val", "test")] == [20, 6, 0]
    make_pictures(tmp_path / "test", classes=("dark", "grey"))
    with pytest.raises(UsageError, match="grey, light"):
        ImageFolderData(str(tmp_path)).samples("test")


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (5, 300), 90), "a.png", [90] * 3),
        (Image.new("1", (5, 5), 1), "a.bmp", [255] * 3),
        (Image.new("RGB", (5, 5), (255, 0, 0)).convert("P"), "a.gif", [255, 0, 0]),
        (Image.new("RGBA", (5, 5), (9, 9, 9, 0)), "a.png", [255] * 3),
        (Image.new("LA", (5, 5), (40, 255)), "a.png", [40] * 3),
        (Image.new("CMYK", (90, 90), (0, 255, 255, 0)), "a.JPG", [255, 0, 0]),
        (Image.fromarray(np.full((5, 5), 100 * 257, np.uint16)), "a.png", [100] * 3),
        (Image.new("F", (5, 5), 0.2), "a.tif", [51] * 3),
    ],
)
def test_ordinary_pictures_keep_their_colour(image, name, expected):
    image.save(name)
    pixels = ImageFolderData(".", size=4, channels=3).read(name)
    assert pixels.shape == (3, 4, 4)
    assert pixels[:, 2, 2].tolist() == pytest.approx(expected, abs=2)


def test_a_rotated_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise, so its left edge is the top
    Image.fromarray(np.repeat([[255] * 8 + [0] * 8], 16, 0).astype(np.uint8)).save(
        "a.jpg", exif=exif
    )
    pixels = ImageFolderData(".", size=16).read("a.jpg")[0]
    assert pixels[0].min() > 240 and pixels[-1].max() < 15


def test_an_unreadable_picture_is_named_in_one_line(train, tmp_path):
    make_pictures(tmp_path / "pictures")
    Path("pictures/dark/3.png").write_bytes(b"not a picture")
    error = train("data=image_folder data.root=pictures", status=1).output.err
    assert "dark/3.png" in error.splitlines()[-1] and "Traceback" not in error
