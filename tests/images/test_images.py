import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from losslab.data.batches import FullBatch, Samples, batches
from losslab.data.seen import SeenSamples
from losslab.data.splits import stratified_order
from losslab.errors import UsageError
from losslab.images.data import ImageData
from losslab.images.decoding import open_image, survey, to_pixels
from losslab.images.folder import ImageFolderData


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
    root = make_images(tmp_path / "images", classes=("car", "train"))
    make_images(root, classes=(".hidden",))
    (root / "car" / "._0.png").write_text("a resource fork")
    (root / "car" / "notes.txt").write_text("not an image")
    data = ImageFolderData(str(root))
    splits = [files_of(data, split) for split in ("train", "val", "test")]
    assert data.classes == ["car", "train"]
    assert [len(split) for split in splits] == [16, 2, 2] and len(set.union(*splits)) == 20
    torch.manual_seed(1)
    assert files_of(ImageFolderData(str(root)), "val") == splits[1]
    assert files_of(ImageFolderData(str(root), split_seed=1), "val") != splits[1]


def test_given_splits_are_kept_and_must_agree_on_classes(tmp_path):
    make_images(tmp_path / "Train")
    make_images(tmp_path / "valid", count=3, seed=1)
    data = ImageFolderData(str(tmp_path))
    assert [len(data.samples(split)) for split in ("train", "val", "test")] == [20, 6, 0]
    make_images(tmp_path / "test", classes=("dark", "grey"))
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
def test_ordinary_images_keep_their_colour(image, name, expected):
    image.save(name)
    pixels = to_pixels(open_image(name, 4, "full"), 4, 3)
    assert pixels.shape == (3, 4, 4)
    assert pixels[:, 2, 2].tolist() == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("kind", "low", "high", "ending"),
    [(np.uint16, 0, 4095, "png"), (np.int32, 0, 255, "tif"), (np.float32, -1000, 3000, "tif")],
)
def test_deep_images_keep_their_contrast_on_one_scale(tmp_path, kind, low, high, ending):
    ramp = np.linspace(0, 1, 1024).reshape(32, 32)
    for name, share in (("dim", 0.5), ("full", 1.0)):
        (tmp_path / name).mkdir()
        for index in range(5):
            pixels = (low + np.roll(ramp, index) * share * (high - low)).astype(kind)
            Image.fromarray(pixels).save(tmp_path / name / f"{index}.{ending}")
    data = ImageFolderData(str(tmp_path), size=32)
    dim, full = (data.read(f"{name}/0.{ending}") for name in ("dim", "full"))
    assert len(full.unique()) > 250 and int(dim.max()) == pytest.approx(128, abs=1)


def test_a_crop_takes_the_middle_square():
    image = Image.new("L", (90, 30), 0)
    image.paste(200, (28, 0, 62, 30))
    assert to_pixels(image, 10, 1, crop=True).unique().tolist() == [200]


@pytest.mark.parametrize(("cache_mb", "again"), [(1, 0), (10 * 64 / 10**6, 6), (0, 16)])
def test_images_within_the_budget_are_decoded_once_also_by_workers(tmp_path, cache_mb, again):
    class Counting(ImageFolderData):
        def read(self, path):
            with Path("reads").open("a") as file:
                file.write(".")
            return super().read(path)

    root = str(make_images(tmp_path / "images"))
    loader = Counting(root, cache_mb=cache_mb, size=8, batch_size=4, num_workers=2).loader("train")
    first, second = (torch.cat([x for x, _ in loader]).unique(dim=0) for _ in range(2))
    assert torch.equal(first, second) and len(Path("reads").read_text()) == 16 + again


def test_augmentation_is_drawn_for_each_image_and_only_in_training(tmp_path):
    def brighten(image):
        return torch.full_like(image, int(torch.randint(256, ())))

    root = str(make_images(tmp_path / "images"))
    plain, data = (ImageFolderData(root, size=8, augment=each) for each in (None, brighten))
    [(x, _)] = data.loader("train")
    assert len(x.unique()) > 10 and all(len(image.unique()) == 1 for image in x)
    torch.testing.assert_close(list(data.loader("val")), list(plain.loader("val")))


@pytest.mark.parametrize("augment", ["light", "standard"])
def test_a_shipped_augmentation_changes_training_on_any_images(train, classifier, augment):
    assert train(f"augment={augment}").history() != classifier.history()
    refused = train(f"experiment=toy_table augment={augment}", status=2, folder="table")
    assert "augment needs images" in refused.output.err


def test_a_format_that_is_left_out_is_named(train, tmp_path):
    make_images(tmp_path / "images")
    Path("images/dark/scan.DCM").touch()
    assert "1 .dcm" in train("data=image_folder data.root=images data.num_workers=0").output.err


def test_a_rotated_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise, so its left edge is the top
    Image.fromarray(np.repeat([[255] * 8 + [0] * 8], 16, 0).astype(np.uint8)).save(
        "a.jpg", exif=exif
    )
    pixels = to_pixels(open_image("a.jpg", 16), 16, 1)[0]
    assert pixels[0].min() > 240 and pixels[-1].max() < 15


def test_an_unreadable_image_is_named_in_one_line(train, tmp_path):
    make_images(tmp_path / "images")
    Path("images/dark/3.png").write_bytes(b"not an image")
    error = train("data=image_folder data.root=images", status=1).output.err
    assert "dark/3.png" in error.splitlines()[-1] and "Traceback" not in error


def test_every_truncated_test_image_is_named_before_training(train):
    make_images(Path("images/train"))
    make_images(Path("images/test"), seed=1)
    for path in (Path("images/test/dark/cut.jpg"), Path("images/test/light/cut.png")):
        Image.effect_noise((300, 300), 50).save(path)
        path.write_bytes(path.read_bytes()[:-2000])
    run = train("data=image_folder data.root=images", status=1)
    assert "dark/cut.jpg" in run.output.err and "light/cut.png" in run.output.err
    assert not run.history()


def test_predict_goes_on_after_a_corrupt_file(cli, train):
    make_images(Path("images"))
    train("data=image_folder data.root=images data.num_workers=0 trainer.max_epochs=1")
    Path("images/dark/0.png").write_bytes(b"not an image")
    output = cli("predict run images", status=1)
    assert output.out.startswith("file,") and len(output.out.splitlines()) == 1 + 19
    assert "dark/0.png" in output.err and "1 of 20 images" in output.err


def readers(levels=None):
    """The `read` of a new run, and that of a run of 0.3.0, whose `fitted` has only the levels."""
    new, old = ImageFolderData("unused", size=9), ImageFolderData("unused", size=9)
    new.use_seen(SeenSamples(fitted={"levels": levels, "decoding": 2}, is_own=True))
    old.use_seen(SeenSamples(fitted={"levels": levels}, is_own=True))
    return new.read, old.read


@pytest.mark.parametrize(("ink", "background"), [(255, 0), (0, 255)])
def test_a_drawing_on_transparent_stays_visible(ink, background):
    image = Image.new("LA", (9, 9), (ink, 0))
    image.putpixel((4, 4), (ink, 255))
    image.save("a.png")
    new, old = readers()
    for read in (new, ImageData(size=9).read):
        assert read("a.png")[0, 4, 3:5].tolist() == [background, ink]
    assert old("a.png")[0, 4, 3:5].tolist() == [255, ink]


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_twelve_bit_colour_with_alpha_is_not_blanked(opaque):
    values = np.full((9, 9, 4), [1638, 1638, 1638, opaque], ">u2")  # 40% of 4095
    values[0, 0, 3] = 0
    save_deep_png(values)
    new, old = readers([0, 4095])
    assert new("deep.png")[0, 0, :2].tolist() == [255, 102]
    assert survey("deep.png").ends == [1638, 1638]
    assert old("deep.png")[0, 0, 1] == (1638 >> 8 if opaque == 65535 else 240)


def save_deep_png(values):
    colour_type = {3: 2, 4: 6}[values.shape[2]]  # RGB or RGBA
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 9, 9, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in values)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    Path("deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_twelve_bit_colour_keeps_its_levels():
    values = np.random.default_rng(0).integers(0, 4096, (9, 9, 3)).astype(">u2")
    save_deep_png(values)
    assert survey("deep.png").ends == pytest.approx(np.percentile(values, [0.1, 99.9]))
    image = open_image("deep.png", 9, [0, 4095])
    assert np.array_equal(image, (values.astype(float) * (255 / 4095)).round())
