"""Finding and decoding image files."""

import logging
import os
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps
from torch import Tensor

from losslab.data.seen import content_id, pixel_id
from losslab.errors import Failure

# HEIC is listed so that such an image is reported as unreadable, and not silently left out.
SUFFIX = re.compile(r"\.(avif|bmp|gif|heic|jfif|jpe?g|p[gp]m|png|tiff?|webp)$", re.IGNORECASE)
NOT_IMAGES = {"", ".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml", ".yaml"}
OUTLIER_PERCENT = (
    0.1  # This percentage of pixels at each extreme is ignored when scaling to 8 bits.
)
JPEG_PIXELS_START = b"\xff\xda"  # the "start of scan" marker, which follows the metadata
log = logging.getLogger(__name__)

# For images of more than 8 bits: the pixel values that map to 0 and 255. None guesses per image.
Levels = list[float] | Literal["full"] | None


class UnreadableImage(Failure):
    def __init__(self, message: str) -> None:
        # torch re-raises a DataLoader worker's error with the whole traceback as its message.
        super().__init__(message.rpartition(f"{type(self).__name__}: ")[2].strip())


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def is_image(name: str) -> bool:
    return is_visible(name) and bool(SUFFIX.search(name))


def find_images(folder: Path, skipped: Counter[str]) -> list[str]:
    """The paths of all images under `folder`. Other files are counted in `skipped`, by suffix."""
    found, seen = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link back up the tree
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(filter(is_visible, children))
        found += [f"{parent}/{name}" for name in sorted(files) if is_image(name)]
        others = (name for name in files if is_visible(name) and not is_image(name))
        skipped.update(Path(name).suffix.lower() for name in others)
    return found


def report_skipped(skipped: Counter[str]) -> None:
    kinds = [f"{n} {ending}" for ending, n in skipped.most_common() if ending not in NOT_IMAGES]
    if kinds:
        log.warning("Left out, as we do not read their format: %s files", ", ".join(kinds[:9]))


def deep_pixels(path: str, file: ImageFile.ImageFile) -> np.ndarray | None:
    """The upright pixels of an image with more than 8 bits per channel, or None for other images.

    `file` must be open but not yet loaded.
    """
    if file.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(file))
    if file.mode != "RGB" or "RGB;16" not in str(file.tile[:1]):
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
    return "RGB;16L" if is_big else "RGB;16B"


def survey(path: str) -> tuple[int, list[float] | None]:
    """An image's content hash and, if it has more than 8 bits, its darkest and brightest values."""
    try:
        with Image.open(path) as image:
            if image.format in ("JPEG", "MPO"):  # Hashing the compressed pixels avoids decoding.
                content = Path(path).read_bytes()
                return content_id(content[content.find(JPEG_PIXELS_START) :]), None
            if (deep := deep_pixels(path, image)) is None:
                return pixel_id(
                    np.asarray(image.convert("RGBA") if image.mode == "P" else image)
                ), None
    except Exception as error:
        raise UnreadableImage(f"cannot read the image {path}: {error}") from None
    finite = deep[np.isfinite(deep)]
    ends = (
        np.percentile(finite, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT]).tolist()
        if len(finite)
        else None
    )
    return pixel_id(deep), ends


def to_eight_bits(deep: np.ndarray, levels: Levels) -> Image.Image:
    """Rescales pixel values to 8 bits. Pillow's `convert` would clip them at 255 instead."""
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


def open_image(path: str, at_least: int, levels: Levels = None) -> Image.Image:
    """Opens an image upright, as 8-bit L, RGB or RGBA. A JPEG may shrink towards `at_least` px."""
    try:
        with Image.open(path) as file:
            file.draft(None, (at_least, at_least))  # decoding at 1/2 to 1/8 size is far quicker
            if (deep := deep_pixels(path, file)) is not None:
                return to_eight_bits(deep, levels)
            image = ImageOps.exif_transpose(file)
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise UnreadableImage(f"cannot read the image {path}: {error}") from None
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def on_white(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def to_pixels(image: Image.Image, size: int, channels: int, crop: bool = False) -> Tensor:
    """A uint8 tensor of shape (channels, size, size): the image stretched, or centre-cropped."""
    image = on_white(image).convert("L" if channels == 1 else "RGB")
    resize = partial(ImageOps.fit, image) if crop else image.resize
    image = resize((size, size), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image)).view(size, size, channels).permute(2, 0, 1)
