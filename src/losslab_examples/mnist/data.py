"""MNIST, and the preprocessing that makes a user's own image of a digit look like MNIST's."""

from typing import ClassVar

import numpy as np
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision import datasets

from losslab.images.decoding import on_white, open_image, to_pixels
from losslab.images.idx import SIDE, IdxData

BOX = 20  # MNIST scales each digit to fit 20 px, then centres it by mass in a 28 px image.
STROKE_WIDTH = 0.11  # of a typical MNIST digit, as a fraction of BOX
OPAQUE_ALPHA = 128  # A pixel with a lower alpha value counts as transparent.
ONE_COLOUR_RANGE = 64  # An image whose grey levels span less than this counts as one colour.
MAX_INK_FRACTION = 0.3  # A digit covers at most this fraction of an image.
# On a scale where the strongest ink is 1, values below NOISE_LEVEL are erased as paper texture,
# and values above SOLID_LEVEL determine the digit's bounding box.
NOISE_LEVEL, SOLID_LEVEL = 0.2, 0.3


class MNISTData(IdxData):
    source = datasets.MNIST
    classes: ClassVar[list[str]] = list("0123456789")

    def read(self, path: str) -> Tensor:
        return to_pixels(as_mnist_digit(open_image(path, at_least=200)), SIDE, channels=1)


def as_mnist_digit(image: Image.Image) -> Image.Image:
    """Converts an image of a digit to MNIST's format: white on black, 28 x 28 and centred."""
    grey = np.asarray(on_white(image).convert("L"), dtype=np.float32)
    if image.mode == "RGBA" and border_median(np.asarray(image)[..., 3]) < OPAQUE_ALPHA:
        alpha = np.asarray(image)[..., 3]
        # If the digit is drawn directly on a transparent background, the alpha channel is the ink.
        if np.ptp(grey) < ONE_COLOUR_RANGE or np.mean(alpha > OPAQUE_ALPHA) < MAX_INK_FRACTION:
            grey = alpha.astype(np.float32)
    paper = border_median(grey)
    if paper == 0 and grey.shape == (SIDE, SIDE):
        return Image.fromarray(grey.astype(np.uint8))  # It is already in MNIST's format.
    ink = paper - grey if paper - grey.min() > grey.max() - paper else grey - paper
    if ink.max() <= 0:
        return Image.new("L", (SIDE, SIDE))
    ink /= ink.max()
    ink[ink < NOISE_LEVEL] = 0

    rows, columns = np.nonzero(ink > SOLID_LEVEL)
    digit = to_image(ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])
    if max(digit.size) > 2 * BOX:
        digit = thicken(resize_to_fit(digit, min(max(digit.size), 10 * BOX)))
    small = np.asarray(resize_to_fit(digit, BOX), dtype=np.float32)
    corner = [
        round(SIDE / 2 - np.average(axis, weights=small + 1e-9)) for axis in np.indices(small.shape)
    ]
    canvas = Image.new("L", (SIDE, SIDE))
    canvas.paste(to_image(small / max(small.max(), 1)), (corner[1], corner[0]))
    return canvas


def border_median(pixels: np.ndarray) -> float:
    """The median of the outermost pixels, which estimates the background's value."""
    return float(np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])))


def to_image(ink: np.ndarray) -> Image.Image:
    return Image.fromarray((255 * ink).round().astype(np.uint8))


def resize_to_fit(image: Image.Image, longest: int) -> Image.Image:
    width, height = (max(1, round(side * longest / max(image.size))) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def thicken(digit: Image.Image) -> Image.Image:
    """Widens thin strokes to MNIST's typical width, so that they stay visible at 20 px."""
    ink = np.pad(np.asarray(digit) > np.asarray(digit).max() / 2, 1)
    outline = (ink[1:] != ink[:-1]).sum() + (ink[:, 1:] != ink[:, :-1]).sum()
    width = 2.5 * ink.sum() / max(outline, 1)  # about the area over half the perimeter
    grow = int((STROKE_WIDTH * max(digit.size) - width) / 2)
    if grow < 1:
        return digit
    padded = Image.fromarray(np.pad(np.asarray(digit), grow))
    return padded.filter(ImageFilter.MaxFilter(2 * grow + 1))
