"""Resizing that matches tf.image.resize with antialias=True."""

from __future__ import annotations

import functools
import importlib.util
import threading
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from cykooz_resizer import ImageData, PixelType, ResizeOptions, Resizer

# It has no wheel for Linux on Arm. Imported on first use, as it loads Pillow.
HAS_SIMD = importlib.util.find_spec("cykooz_resizer") is not None

Method = Literal["lanczos3", "bilinear", "nearest"]


def resample(pixels: np.ndarray, size: tuple[int, int], method: Method) -> np.ndarray:
    """(height, width, channels) of any numeric dtype, at `size` in the same dtype."""
    if pixels.shape[:2] == size:
        return pixels
    if method == "nearest" or pixels.dtype == bool:
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape, size, strict=False)
        )
        return pixels.take(rows, axis=0).take(columns, axis=1)
    convolve = _convolve_with_simd if HAS_SIMD else _convolve_with_pillow
    work_type = np.uint8 if pixels.dtype == np.uint8 and method == "lanczos3" else np.float32
    if pixels.dtype == work_type and pixels.shape[2] in ((1, 3) if work_type is np.uint8 else (1,)):
        return convolve(pixels, size, method)
    # Plane by plane, so that a fourth channel is not taken for alpha and multiplied in.
    planes = np.split(pixels.astype(work_type, copy=False), pixels.shape[2], axis=2)
    resized = np.concatenate([convolve(plane, size, method) for plane in planes], axis=2)
    if pixels.dtype.kind in "iu" and work_type is np.float32:
        limits = np.iinfo(pixels.dtype)
        resized = np.rint(resized, dtype=np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return resized.astype(pixels.dtype, copy=False)


def _convolve_with_simd(pixels: np.ndarray, size: tuple[int, int], method: Method) -> np.ndarray:
    import cykooz_resizer as simd

    height, width, channels = pixels.shape
    pixel_type = simd.PixelType["F32" if pixels.dtype == np.float32 else "U8" if channels == 1 else "U8x3"]
    resizer, options, resized = _of_this_thread.resizer(pixel_type, size, method)
    data = np.ascontiguousarray(pixels).tobytes()  # NumPy 1 would copy a crop byte by byte.
    resizer.resize(simd.ImageData(width, height, pixel_type, data), resized, options)
    return np.frombuffer(resized.get_buffer(), pixels.dtype).reshape(*size, channels)


def _resizer(
    pixel_type: PixelType, size: tuple[int, int], method: Method
) -> tuple[Resizer, ResizeOptions, ImageData]:
    """A resizer, its options, and the image that it writes to."""
    import cykooz_resizer as simd

    options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[method]))
    return simd.Resizer(), options, simd.ImageData(size[1], size[0], pixel_type)


def _convolve_with_pillow(pixels: np.ndarray, size: tuple[int, int], method: Method) -> np.ndarray:
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    kernel = Image.Resampling.LANCZOS if method == "lanczos3" else Image.Resampling.BILINEAR
    return np.asarray(image.resize((size[1], size[0]), kernel)).reshape(*size, -1)


class _Resizers(threading.local):
    """Each thread keeps a few, so that their buffers last from frame to frame."""

    def __init__(self) -> None:
        self.resizer = functools.lru_cache(maxsize=4)(_resizer)


_of_this_thread = _Resizers()
