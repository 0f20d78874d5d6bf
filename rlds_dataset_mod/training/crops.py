"""Crops a picture and resizes it in one step."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.images.resample import Method, resample

Size = tuple[int, int]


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
