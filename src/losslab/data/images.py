"""The documented import path of `ImageData`, whose code is in `losslab.images`."""

from losslab.images.data import ImageData

__all__ = ["ImageData"]
