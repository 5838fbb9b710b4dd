"""Finding and decoding picture files."""

import os
import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from losslab.errors import Failure

# HEIC is listed so that such a picture is named as unreadable, and not silently left out.
SUFFIX = re.compile(r"\.(avif|bmp|gif|heic|jfif|jpe?g|p[gp]m|png|tiff?|webp)$", re.IGNORECASE)


class UnreadablePicture(Failure):
    def __init__(self, message: str) -> None:
        # From a loader worker, torch raises this again with a whole traceback as the message.
        super().__init__(message.rpartition(f"{type(self).__name__}: ")[2].strip())


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def is_picture(name: str) -> bool:
    return is_visible(name) and bool(SUFFIX.search(name))


def find_pictures(folder: Path) -> list[str]:
    found, seen = [], set()
    for parent, children, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link back up the tree
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(filter(is_visible, children))
        found += [f"{parent}/{name}" for name in sorted(files) if is_picture(name)]
    return found


def open_picture(path: str, at_least: int) -> Image.Image:
    """Upright, with 8 bits a channel, as L, RGB or RGBA. A JPEG may come smaller than it is."""
    try:
        with Image.open(path) as file:
            file.draft(None, (at_least, at_least))  # decoding at 1/2 to 1/8 size is far quicker
            image = ImageOps.exif_transpose(file)
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadablePicture(f"cannot read the picture {path}: {error}") from None
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        pixels = np.asarray(image, dtype=np.float32)
        full = 65535 if image.mode.startswith("I") else 1 if pixels.max() <= 1 else 255
        return Image.fromarray((pixels * (255 / full)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def on_white(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def to_pixels(image: Image.Image, size: int, channels: int) -> Tensor:
    """uint8 of shape (channels, size, size). The picture is stretched, not cropped."""
    image = on_white(image).convert("L" if channels == 1 else "RGB")
    image = image.resize((size, size), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(image)).view(size, size, channels).permute(2, 0, 1)
