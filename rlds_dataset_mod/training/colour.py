"""Changes of colour, with the arithmetic of TensorFlow's `tf.image`. Only they need Numba."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.errors import require_extra

_F = np.float32  # A plain number would make the arithmetic float64, and half as fast.


class Colour(NamedTuple):
    """`brightness` is added, as a share of the full range, and `hue` is a share of a turn."""

    brightness: float = 0.0
    contrast: float = 1.0
    saturation: float = 1.0
    hue: float = 0.0


def adjust_colour(pixels: np.ndarray, colour: Colour) -> np.ndarray:
    """A new uint8 picture: brightness, contrast, saturation and hue in that order, clipped after each.

    A grey picture gets the first two only, and alpha stays as it is.
    """
    height, width, channels = pixels.shape
    if channels in (2, 4):
        return np.concatenate([adjust_colour(pixels[..., :-1], colour), pixels[..., -1:]], axis=-1)
    if channels != 3:
        greys = (pixels[..., [channel] * 3] for channel in range(channels))
        return np.stack([adjust_colour(grey, colour)[..., 0] for grey in greys], axis=-1)
    result = np.empty(pixels.shape, np.uint8)
    rows = np.ascontiguousarray(pixels).reshape(height, width * 3)
    compiled_loop()(rows, result.reshape(rows.shape), *colour)
    return result


@functools.cache
def compiled_loop() -> Callable[..., None]:
    """Several times as fast as NumPy's many passes. Call it early, so that forked workers share it."""
    require_extra("numba", "augment", "Changing colours")
    import numba

    rows = numba.uint8[:, ::1]
    signature = numba.void(rows.copy(readonly=True), rows, *[numba.float32] * 4)
    compile_loop = functools.partial(numba.njit, signature, nogil=True, fastmath=True, error_model="numpy")
    try:
        return compile_loop(cache=True)(_adjust_rows)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # Numba's cache is unusable.
        return compile_loop()(_adjust_rows)


def _adjust_rows(
    rows: np.ndarray, result: np.ndarray, brightness: _F, contrast: _F, saturation: _F, hue: _F
) -> None:
    def clipped(level: _F, highest: int = 255) -> _F:
        return min(max(level, _F(0)), _F(highest))

    shift, width = brightness * _F(255), rows.shape[1] // 3
    totals = np.zeros(3)
    for y in range(len(rows)):
        row = rows[y]
        red = green = blue = _F(0)
        for x in range(width):
            red += clipped(_F(row[3 * x]) + shift)
            green += clipped(_F(row[3 * x + 1]) + shift)
            blue += clipped(_F(row[3 * x + 2]) + shift)
        totals[0], totals[1], totals[2] = totals[0] + red, totals[1] + green, totals[2] + blue
    # Contrast scales each channel's distance from its mean.
    share = (1 - contrast) / (len(rows) * width)
    black_red, black_green, black_blue = _F(totals[0] * share), _F(totals[1] * share), _F(totals[2] * share)

    for y in range(len(rows)):
        row, changed = rows[y], result[y]
        for x in range(width):
            red = clipped(clipped(_F(row[3 * x]) + shift) * contrast + black_red)
            green = clipped(clipped(_F(row[3 * x + 1]) + shift) * contrast + black_green)
            blue = clipped(clipped(_F(row[3 * x + 2]) + shift) * contrast + black_blue)
            # To HSV and back, with the hue in sixths of a turn.
            value = max(red, green, blue)
            chroma = value - min(red, green, blue)
            past = green - blue if value == red else blue - red if value == green else red - green
            sixths = _F(0) if value == red else _F(2) if value == green else _F(4)
            sixths += past / max(chroma, _F(1e-6)) + hue * _F(6)
            sixths -= _F(6) * np.floor(sixths / _F(6))
            chroma = min(max(chroma * saturation, _F(0)), value)
            value += _F(0.5)  # For rounding.
            changed[3 * x] = np.int32(value - chroma * clipped(_F(2) - abs(sixths - _F(3)), 1))
            changed[3 * x + 1] = np.int32(value - chroma * clipped(abs(sixths - _F(2)) - _F(1), 1))
            changed[3 * x + 2] = np.int32(value - chroma * clipped(abs(sixths - _F(4)) - _F(1), 1))
