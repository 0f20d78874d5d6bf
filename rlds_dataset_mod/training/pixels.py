"""Crops and changes of colour, with the arithmetic of TensorFlow's `tf.image`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.images.resample import Method, resample

Size = tuple[int, int]

_MAX_CONTRAST = 40  # Much more would overflow 16 bits.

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
    for plane in planes if colour.brightness or colour.contrast != 1 else ():
        _adjust_brightness_and_contrast(plane, colour.brightness, colour.contrast)
    if len(planes) == 3 and (colour.saturation != 1 or colour.hue):
        _adjust_saturation_and_hue(planes, colour.saturation, colour.hue)
    return np.stack(list(planes), axis=-1).reshape(pixels.shape)


# The rest works in 8 and 16 bits, with fractions in 256ths, which is several times faster than in floats.


def _adjust_brightness_and_contrast(plane: np.ndarray, brightness: float, contrast: float) -> None:
    """In one step, which clips to where the contrast takes black and white."""
    shift = _within(brightness, -1, 1) * 255
    factor = round(_within(contrast, -_MAX_CONTRAST, _MAX_CONTRAST) * 256)
    visible = plane.clip(np.uint8(round(max(-shift, 0))), np.uint8(round(255 - max(shift, 0))))
    mean = int(visible.sum(dtype=np.uint32 if len(plane) < 1 << 24 else np.uint64)) / len(plane) + shift
    black = mean * (256 - factor) + 128
    limits = sorted(np.int16(_within(level // 256, 0, 255)) for level in (black, black + 255 * factor))
    whole, fraction = divmod(factor, 256)
    offset, offset_fraction = divmod(round(black + shift * factor), 256)
    wide = plane.astype(np.int16)
    scaled = _in_256ths(wide.view(np.uint16), np.uint16(fraction), offset_fraction).view(np.int16)
    if whole:
        wide *= np.int16(whole)
        scaled += wide
    scaled += np.int16(offset)
    plane[:] = scaled.clip(*limits, out=scaled)


def _adjust_saturation_and_hue(planes: np.ndarray, saturation: float, hue: float) -> None:
    """Gives what a trip through HSV would. Neither change moves the level of a pixel's highest channel."""
    highest = planes.max(0)
    chroma = highest - planes.min(0)
    below = np.subtract(highest, planes, out=planes)
    sixths = ((hue + 0.5) % 1 - 0.5) * 6
    for done in range(math.ceil(abs(sixths))):
        _turn_hue(below if sixths > 0 else below[::-1], chroma, min(abs(sixths) - done, 1))
    scale: np.ndarray | np.uint16 = np.uint16(round(_within(saturation, 0, 255) * 256))
    if scale > 256:
        # Saturation cannot pass 1, where the lowest channel is 0.
        most = chroma.astype(np.float32)
        most *= np.float32(1 / 256)
        most += np.float32(1e-9)
        np.divide(highest, most, out=most)
        scale = most.clip(np.float32(0), np.float32(scale), out=most).astype(np.uint16)
    for plane in below:
        plane[:] = _in_256ths(plane.astype(np.uint16), scale)
    np.subtract(highest, below, out=planes)


def _turn_hue(below: np.ndarray, chroma: np.ndarray, share: float) -> None:
    """By a share of a sixth of a turn. `below` is how far each channel lies below the pixel's highest.

    As the hue turns, one channel at a time moves between the lowest level and the highest. A channel starts
    to rise when the next one has reached the lowest, and to fall when that has reached the highest.
    """
    way = _in_256ths(chroma.astype(np.uint16), np.uint16(round(share * 256))).astype(np.uint8)
    above, following = chroma - below, below[[1, 2, 0]]
    fall = np.minimum(following, way)
    np.minimum(np.subtract(way, fall, out=fall), above, out=fall)
    rise = np.minimum(np.subtract(chroma, following, out=following), way, out=following)
    np.minimum(np.subtract(way, rise, out=rise), below, out=rise)
    below += fall
    below -= rise


def _in_256ths(values: np.ndarray, factor: np.ndarray | np.uint16, offset: int = 128) -> np.ndarray:
    """(values * factor + offset) // 256, in uint16. The default offset rounds to the nearest."""
    product = values * factor
    product += np.uint16(offset)
    product >>= np.uint16(8)
    return product


def _within(value: float, lowest: float, highest: float) -> float:
    return min(max(value, lowest), highest)
