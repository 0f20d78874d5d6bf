"""Camera frames cut from scikit-image's photographs, at their own resolution and never the same twice."""

from __future__ import annotations

import functools

import numpy as np
import skimage.data

# A prime larger than the number of places for a window, so that stepping by it visits each place once.
_STRIDE = 15_485_863
# The stereo rig's focal length times its baseline, and the offset between its two principal points.
_PIXEL_METRES, _DISPARITY_OFFSET = 994.978 * 0.193001, 31.086


def colour_frame(number: int, size: tuple[int, int]) -> np.ndarray:
    return _window(_mosaic(), number, size)


def depth_frame(number: int, size: tuple[int, int]) -> np.ndarray:
    """Metres as float32, and zero where the rig measured nothing."""
    return _window(_depth_mosaic(), number, size)


def _window(mosaic: np.ndarray, number: int, size: tuple[int, int]) -> np.ndarray:
    rows, columns = mosaic.shape[0] - size[0] + 1, mosaic.shape[1] - size[1] + 1
    if number >= rows * columns:
        raise ValueError(f"The photographs hold only {rows * columns:,} different frames of {size}.")
    top, left = divmod(number * _STRIDE % (rows * columns), columns)
    return np.ascontiguousarray(mosaic[top : top + size[0], left : left + size[1]])


@functools.cache
def _mosaic() -> np.ndarray:
    stereo_pair = np.hstack(skimage.data.stereo_motorcycle()[:2])
    others = np.hstack(
        [photo()[:400] for photo in (skimage.data.astronaut, skimage.data.coffee, skimage.data.rocket)]
    )
    return np.vstack([stereo_pair, others[:, : stereo_pair.shape[1]]])


@functools.cache
def _depth_mosaic() -> np.ndarray:
    depth = np.nan_to_num(_PIXEL_METRES / (skimage.data.stereo_motorcycle()[2] + _DISPARITY_OFFSET))
    return np.block([[depth, depth[:, ::-1]], [depth[::-1], depth[::-1, ::-1]]]).astype(np.float32)
