"""Finding and decoding image files."""

import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps
from torch import Tensor

from losslab.data.seen import content_id, pixel_id
from losslab.errors import Failure
from losslab.images.copies import thumbnail

# HEIC is listed so that such an image is reported as unreadable, and not silently left out.
SUFFIX = re.compile(r"\.(avif|bmp|gif|heic|jfif|jpe?g|p[gp]m|png|tiff?|webp)$", re.IGNORECASE)
OUTLIER_PERCENT = 0.1  # Scaling to 8 bits ignores this percentage of the pixels at each extreme.
NEARLY_WHITE = 224  # A drawing whose mean grey level is higher would hardly show on white.
# A run saves the version of these rules, and keeps to it. Version 1, of losslab 0.3.0, puts every
# transparent image on white, and reads only the high byte of 16-bit images with an alpha channel.
# It is the default below, so that a subclass's own `read` still predicts what it did.
DECODING = 2
log = logging.getLogger(__name__)

# For images of more than 8 bits: the pixel values that map to 0 and 255. None guesses per image.
Levels = list[float] | Literal["full"] | None


class UnreadableImage(Failure):
    """The file is corrupt or truncated, or Pillow does not know its format."""


class Survey(NamedTuple):
    """What is learnt about an image by decoding it once before training."""

    id: int
    thumbnail: np.ndarray
    ends: list[float] | None  # The darkest and brightest values, if it has more than 8 bits.


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def is_image(path: str) -> bool:
    return is_visible(Path(path).name) and bool(SUFFIX.search(path))


def find_files(folder: Path) -> list[str]:
    """The paths of all files under `folder`, except for those inside hidden folders."""
    found, seen = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link has led back up the tree.
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(filter(is_visible, children))
        found += [f"{parent}/{name}" for name in sorted(files)]
    return found


def count_endings(files: list[str]) -> Counter[str]:
    return Counter(
        (path.suffix.lower() or "with no ending") if is_visible(path.name) else "hidden"
        for path in map(Path, files)
    )


def skipped_text(skipped: Counter[str]) -> str:
    kinds = ", ".join(f"{count} {ending}" for ending, count in skipped.most_common(9))
    return f"Skipped files: {skipped.total()} ({kinds}{', ...' * (len(skipped) > 9)})"


def report_skipped(skipped: Counter[str]) -> None:
    if skipped:
        log.warning("%s", skipped_text(skipped))


@contextmanager
def opened(path: str) -> Iterator[ImageFile.ImageFile]:
    """Like `Image.open`, but any error in decoding becomes an UnreadableImage."""
    try:
        with Image.open(path) as file:
            yield file
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise UnreadableImage(f"cannot read the image {path}: {error}") from None


def deep_pixels(path: str, file: ImageFile.ImageFile, decoding: int) -> np.ndarray | None:
    """The upright pixels of an image with more than 8 bits per channel, or None for other images.

    `file` must be open but not yet loaded.
    """
    if file.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(file))
    modes = ("RGB",) if decoding == 1 else ("RGB", "RGBA")
    if file.mode not in modes or f"{file.mode};16" not in str(file.tile[:1]):
        return None
    # Pillow keeps only each value's high byte. Told the opposite byte order, it keeps the low one.
    with Image.open(path) as again:
        again.tile = [ImageFile._Tile(*tile[:3], other_byte_order(tile[3])) for tile in again.tile]
        low = np.asarray(ImageOps.exif_transpose(again))
    return np.asarray(ImageOps.exif_transpose(file)).astype(np.uint16) << 8 | low


def other_byte_order(arguments: Any) -> Any:
    """A Pillow decoder's arguments, with the byte order of their raw mode reversed."""
    if not isinstance(arguments, str):
        return (other_byte_order(arguments[0]), *arguments[1:])
    is_big = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    return arguments.partition(";")[0] + (";16L" if is_big else ";16B")


def survey(path: str) -> Survey:
    """Decodes the whole file, so a corrupt or truncated one raises UnreadableImage."""
    with opened(path) as file:
        file.draft(None, (128, 128))
        deep, ends = deep_pixels(path, file, DECODING), None
        if deep is not None:
            colours = deep[..., :3] if deep.ndim == 3 else deep
            if len(finite := colours[np.isfinite(colours)]):
                ends = np.percentile(finite, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT]).tolist()
        image = upright(file) if deep is None else to_eight_bits(deep, ends)
        small = thumbnail(on_background(image), *ends or ())
        return Survey(exact_id(path, file, deep), small, ends)


def exact_id(path: str, file: ImageFile.ImageFile, deep: np.ndarray | None) -> int:
    """The id by which a run's record names an image. It must not change, as old runs hold it."""
    if file.format in ("JPEG", "MPO"):  # Its decoded pixels can vary with the version of libjpeg.
        content = Path(path).read_bytes()
        return content_id(content[content.find(b"\xff\xda") :])  # This marker starts the pixels.
    if deep is not None and file.mode != "RGBA":
        return pixel_id(deep)
    return pixel_id(np.asarray(file.convert("RGBA") if file.mode == "P" else file))


def to_eight_bits(deep: np.ndarray, levels: Levels) -> Image.Image:
    """Rescales pixel values to 8 bits. Pillow's `convert` would clip them at 255 instead."""
    if deep.shape[2:] == (4,):
        image = to_eight_bits(deep[..., :3], levels)
        image.putalpha(to_eight_bits(deep[..., 3], None))  # Opaque may be 4095 or 65535.
        return image
    pixels = np.nan_to_num(deep.astype(np.float64), posinf=0, neginf=0)
    if not isinstance(levels, list):
        # White is the first of the usual maxima that holds the brightest pixel.
        if deep.dtype.kind == "f":
            tops = [1, 255]
        elif levels == "full":
            tops = [65535]
        else:
            tops = [255, 4095, 65535]
        levels = [0, next((top for top in tops if pixels.max() <= top), tops[-1])]
    scaled = (pixels - levels[0]) * (255 / (levels[1] - levels[0] or 1))
    return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))


def open_image(path: str, at_least: int, levels: Levels = None, decoding: int = 1) -> Image.Image:
    """Opens an image upright, as 8-bit L, RGB or RGBA. A JPEG may shrink towards `at_least` px."""
    with opened(path) as file:
        file.draft(None, (at_least, at_least))  # Decoding at 1/2 to 1/8 size is far quicker.
        deep = deep_pixels(path, file, decoding)
        return upright(file) if deep is None else to_eight_bits(deep, levels)


def upright(file: ImageFile.ImageFile) -> Image.Image:
    image = ImageOps.exif_transpose(file)
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def on_white(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def on_background(image: Image.Image) -> Image.Image:
    """Puts a transparent image on white, or on black if what it shows is itself nearly white."""
    if image.mode == "RGBA":
        grey, alpha = np.asarray(image.convert("LA"), np.float32).transpose(2, 0, 1)
        if (grey * alpha).sum() > NEARLY_WHITE * alpha.sum():
            return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return on_white(image)


def to_pixels(
    image: Image.Image, size: int, channels: int, crop: bool = False, decoding: int = 1
) -> Tensor:
    """A uint8 tensor of shape (channels, size, size): the image stretched, or centre-cropped."""
    image = on_white(image) if decoding == 1 else on_background(image)
    image = image.convert("L" if channels == 1 else "RGB")
    resize = partial(ImageOps.fit, image) if crop else image.resize
    image = resize((size, size), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image)).view(size, size, channels).permute(2, 0, 1)
