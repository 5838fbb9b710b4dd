"""MNIST, and how a digit as a person would save it becomes one of its kind."""

from typing import ClassVar

import numpy as np
from PIL import Image, ImageFilter
from torch import Tensor
from torchvision import datasets

from losslab.images.decoding import on_white, open_image, to_pixels
from losslab.images.idx import SIDE, IdxData

BOX = 20  # MNIST fits each digit in a 20 px box, and centres its mass in 28 px
STROKE = 0.11  # a typical MNIST stroke's width, as a share of that box
OPAQUE, ONE_COLOUR = 128, 64  # of 255: an alpha value, and a spread of greys
MOST_INK = 0.3  # the share of a picture that a digit can cover
GRAIN, SOLID = 0.2, 0.3  # of the darkest ink: below is paper, and above is surely the digit


class MNISTData(IdxData):
    source = datasets.MNIST
    classes: ClassVar[list[str]] = list("0123456789")

    def read(self, path: str) -> Tensor:
        return to_pixels(as_mnist_digit(open_image(path, at_least=200)), SIDE, channels=1)


def as_mnist_digit(image: Image.Image) -> Image.Image:
    grey = np.asarray(on_white(image).convert("L"), dtype=np.float32)
    if image.mode == "RGBA" and border(np.asarray(image)[..., 3]) < OPAQUE:
        alpha = np.asarray(image)[..., 3]
        if np.ptp(grey) < ONE_COLOUR or np.mean(alpha > OPAQUE) < MOST_INK:  # ink with no paper
            grey = alpha.astype(np.float32)
    paper = border(grey)
    if paper == 0 and grey.shape == (SIDE, SIDE):
        return Image.fromarray(grey.astype(np.uint8))  # MNIST's own form
    ink = paper - grey if paper - grey.min() > grey.max() - paper else grey - paper
    if ink.max() <= 0:
        return Image.new("L", (SIDE, SIDE))
    ink /= ink.max()
    ink[ink < GRAIN] = 0

    rows, columns = np.nonzero(ink > SOLID)
    digit = to_image(ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])
    if max(digit.size) > 2 * BOX:
        digit = thicken(fit(digit, min(max(digit.size), 10 * BOX)))
    small = np.asarray(fit(digit, BOX), dtype=np.float32)
    corner = [
        round(SIDE / 2 - np.average(axis, weights=small + 1e-9)) for axis in np.indices(small.shape)
    ]
    canvas = Image.new("L", (SIDE, SIDE))
    canvas.paste(to_image(small / max(small.max(), 1)), (corner[1], corner[0]))
    return canvas


def border(pixels: np.ndarray) -> float:
    return float(np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])))


def to_image(ink: np.ndarray) -> Image.Image:
    return Image.fromarray((255 * ink).round().astype(np.uint8))


def fit(image: Image.Image, longest: int) -> Image.Image:
    width, height = (max(1, round(side * longest / max(image.size))) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS)


def thicken(digit: Image.Image) -> Image.Image:
    """A fine pen on a large page would all but vanish at 20 px."""
    ink = np.pad(np.asarray(digit) > np.asarray(digit).max() / 2, 1)
    outline = (ink[1:] != ink[:-1]).sum() + (ink[:, 1:] != ink[:, :-1]).sum()
    width = 2.5 * ink.sum() / max(outline, 1)  # a stroke's area over half its outline
    grow = int((STROKE * max(digit.size) - width) / 2)
    if grow < 1:
        return digit
    padded = Image.fromarray(np.pad(np.asarray(digit), grow))
    return padded.filter(ImageFilter.MaxFilter(2 * grow + 1))
