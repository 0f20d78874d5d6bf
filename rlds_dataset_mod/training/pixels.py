"""Crops and changes of colour, with the arithmetic of TensorFlow's `tf.image`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.images.resample import Method, resample

Size = tuple[int, int]

# Once glibc has seen a block this large freed, it keeps that much for reuse. Until then it returns each
# frame's temporary arrays to the system, and faulting them in again takes twice as long as the arithmetic.
np.empty(16 << 20, np.uint8)


class Crop(NamedTuple):
    """A part of a picture, in fractions of its height and width."""

    top: float
    left: float
    height: float
    width: float

    @classmethod
    def random(cls, rng: np.random.Generator, area: float, ratio: float = 1.0) -> Crop:
        """At a random place. `ratio` is its width over its height, relative to the picture's."""
        height, width = min(math.sqrt(area / ratio), 1.0), min(math.sqrt(area * ratio), 1.0)
        return cls(rng.random() * (1 - height), rng.random() * (1 - width), height, width)


class Colour(NamedTuple):
    """`brightness` is added, as a share of the full range, and `hue` is a share of a turn."""

    brightness: float = 0.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue: float = 0.0


def crop_and_resize(
    pixels: np.ndarray, size: Size, crop: Crop | None = None, method: Method = "lanczos3"
) -> np.ndarray:
    """(height, width, channels), resampled once. The result may be read-only, or `pixels` itself."""
    if crop is None:
        return resample(pixels, size, method)
    # Whole pixels, so that a camera and its depth, which are resampled in different ways, stay aligned.
    rows, columns = (
        _part(start, share, side)
        for start, share, side in zip(crop[:2], crop[2:], pixels.shape[:2], strict=True)
    )
    return resample(pixels[rows, columns], size, method)


def _part(start: float, share: float, side: int) -> slice:
    length = min(max(round(share * side), 1), side)
    first = min(round(start * side), side - length)
    return slice(first, first + length)


def adjust_colour(pixels: np.ndarray, colour: Colour) -> np.ndarray:
    """A new uint8 picture: brightness, contrast, saturation and hue in that order, clipped after each.

    A picture that is not RGB gets the first two only.
    """
    # NumPy is fast only on long rows, so each channel becomes one.
    planes = pixels.reshape(-1, pixels.shape[-1]).T.copy()
    if shift := round(max(min(colour.brightness, 1), -1) * 255):
        planes.clip(np.uint8(max(-shift, 0)), np.uint8(255 - max(shift, 0)), out=planes)
        planes += np.uint8(shift % 256)
    for plane in planes if colour.contrast != 1 else ():
        _adjust_contrast(plane, colour.contrast)
    if len(planes) == 3 and (colour.saturation != 1 or colour.hue):
        _adjust_saturation_and_hue(planes, colour.saturation, colour.hue)
    return np.stack(list(planes), axis=-1).reshape(pixels.shape)


def _adjust_contrast(plane: np.ndarray, contrast: float) -> None:
    mean = int(plane.sum(dtype=np.uint32 if len(plane) < 1 << 24 else np.uint64)) / len(plane)
    scaled = plane.astype(np.float32)
    scaled *= np.float32(contrast)
    scaled += np.float32(mean * (1 - contrast) + 0.5)
    plane[:] = scaled.clip(np.float32(0), np.float32(255), out=scaled)


def _adjust_saturation_and_hue(planes: np.ndarray, saturation: float, hue: float) -> None:
    """Gives what a trip through HSV would. Neither change moves the level of a pixel's highest channel."""
    highest, lowest = planes.max(0), planes.min(0)
    chroma = (highest - lowest).astype(np.int16)
    red, green, blue = planes
    # Hues are measured in sixths of a turn times the chroma, which keeps them whole numbers.
    angle = chroma - lowest - red + green + blue
    angle *= (green >= blue).view(np.int8) * np.int8(2) - np.int8(1)
    work = chroma.astype(np.float32)
    angle += np.rint(work * np.float32(((hue + 0.5) % 1 - 0.5) * 6)).astype(np.int16)
    # In 256ths. Saturation cannot pass 1, where the lowest channel is 0.
    work += np.float32(1e-6)
    np.divide(highest, work, out=work).clip(np.float32(0), np.float32(min(max(saturation, 0), 255)), out=work)
    work *= np.float32(256)
    scale, third, turn = np.rint(work, out=work).astype(np.uint16), chroma + chroma, chroma * np.int16(6)
    for plane, from_own_hue in zip(planes, (angle, angle - third, angle + third), strict=True):
        distance = np.abs(from_own_hue)
        np.minimum(distance, np.abs(turn - distance), out=distance)
        # A channel is the highest within a sixth of a turn of its own hue, and the lowest beyond a third.
        np.minimum(np.maximum(distance, chroma, out=distance), third, out=distance)
        distance -= chroma
        below = distance.view(np.uint16)
        below *= scale
        below += np.uint16(127)
        below >>= np.uint16(8)
        np.subtract(highest, below.astype(np.uint8), out=plane)
