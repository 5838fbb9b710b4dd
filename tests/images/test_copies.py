"""Re-saved and resized copies stay on one side of a split, and distinct images stay apart."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from losslab.data.seen import SeenSamples
from losslab.errors import UsageError
from losslab.images import copies
from losslab.images.copies import join_copies, thumbnail
from losslab.images.folder import ImageFolderData

IMAGES = "data=image_folder data.num_workers=0 trainer.max_epochs=1"


def photo(seed):
    pixels = np.random.default_rng(seed).integers(0, 255, (8, 8, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((96, 96))


def save_photos(root, seeds, side=96, ending="png", **options):
    for seed in seeds:
        path = Path(root, "ab"[seed % 2], f"{seed}_{side}.{ending}")
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(seed).resize((side, side)).save(path, **options)


def originals_of(images, seen=None):
    thumbnails = dict(enumerate(map(thumbnail, images)))
    original_of, _ = join_copies(thumbnails, seen or SeenSamples(), adds_originals=True)
    return [original_of[number] for number in thumbnails]


def test_resaved_resized_and_rotated_by_exif_is_one_image():
    save_photos("root", range(20))
    save_photos("root", range(20), ending="jpg")
    save_photos("root", range(20), side=60, ending="jpg")
    exif = Image.Exif()
    exif[0x0112] = 6  # It is shown a quarter turn clockwise.
    photo(0).rotate(90).save("root/a/0_turned.jpg", exif=exif)
    data = ImageFolderData("root")
    seeds = [Path(file).name.partition("_")[0] for file in data.listing.files]
    assert len(set(data.pool.ids)) == len(set(zip(seeds, data.pool.ids, strict=True))) == 20
    assert len(set(ImageFolderData("root", near_copies=False).pool.ids)) == 61


def test_images_that_differ_only_in_brightness_or_colour_stay_apart():
    pixels = np.asarray(photo(0)) // 2
    images = [Image.new("RGB", (9, 9), (red, 9, 9)) for red in range(100)]
    images += [Image.fromarray(pixels + np.uint8(level)) for level in range(0, 100, 4)]
    images += [Image.fromarray(np.roll(pixels, shift, axis=2)) for shift in (1, 2)]
    assert originals_of(images) == list(range(127))


def test_the_frames_of_a_slow_fade_are_not_chained_into_one():
    originals = originals_of([Image.blend(photo(0), photo(1), step / 200) for step in range(201)])
    assert originals[1] == 0 and np.bincount(originals).max() < 30


def test_comparisons_for_an_image_are_bounded_when_all_look_alike(monkeypatch):
    counts, compare = [], copies.are_copies
    monkeypatch.setattr(copies, "BUCKET_SIZE", 2)
    monkeypatch.setattr(copies, "are_copies", lambda a, b: counts.append(len(b)) or compare(a, b))
    random = np.random.default_rng(0)
    pixels = random.integers(60, 190, (16, 16)) + random.normal(0, 5, (500, 16, 16))
    assert len(set(originals_of(map(Image.fromarray, pixels.astype(np.uint8))))) == 500
    assert max(counts) <= 2 * len(copies.KEY_BITS)


def test_a_trained_image_never_takes_the_id_of_a_tested_copy():
    tested, trained = np.array([0], np.uint64), np.array([1], np.uint64)
    images = [photo(0), photo(0).resize((60, 60))]
    assert originals_of(images, SeenSamples(train=trained, test=tested)) == [1, 1]
    recorded = SeenSamples(train=trained, test=tested, thumbnails={0: thumbnail(images[0])})
    assert originals_of(images, recorded) == [0, 1]


def test_a_class_that_looks_like_one_image_is_a_question():
    save_photos("root", range(20))
    for number in range(400):
        image = photo(0)
        image.putpixel(divmod(number, 96), (0, 0, 0))
        image.save(f"root/a/speck{number}.png")
    with pytest.raises(UsageError, match=r"class 'a'.*data.near_copies=false"):
        ImageFolderData("root").check_splits()
    ImageFolderData("root", near_copies=False).check_splits()


def test_copies_are_known_between_folders_and_from_the_runs_record(cli, train):
    save_photos("root/train", range(20))
    save_photos("root/test", range(16, 26), side=60, ending="jpg")
    first = train(f"{IMAGES} data.root=root")
    assert "4 of 10 test samples are left out" in first.output.err
    cli("resume run trainer.max_epochs=2")
    loss = json.loads(cli("evaluate run").out)["test/loss"]
    assert loss == pytest.approx(first.result()["metrics"]["test/loss"])
    Path("root").rename("gone")
    save_photos("other/train", range(100, 120))
    save_photos("other/test", [*range(6), 200, 201], side=70, ending="jpg")
    assert "6 of 8 test samples are left out" in cli("evaluate run data.root=other").err
    second = train(f"{IMAGES} data.root=other init_from=run", folder="second")
    assert "6 of 8 test samples are left out" in second.output.err


def test_a_record_without_thumbnails_keeps_its_split():
    save_photos("root", range(20))
    save_photos("root", range(20), side=60, ending="jpg")
    old, now = ImageFolderData("root", near_copies=False), ImageFolderData("root")
    record = old.pool.seen_by(old.splits)
    now.use_seen(SeenSamples(record.train, record.val, record.test, is_own=True))
    np.testing.assert_equal(now.splits, old.splits)
