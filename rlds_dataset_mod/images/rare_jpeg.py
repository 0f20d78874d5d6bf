"""JPEGs whose chroma sampling simplejpeg has no name for, such as 4:1:0. Pillow reads them."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
_FILLING = b"\x55" * 64
# libjpeg interpolates a plane that it enlarges by these factors, and repeats the samples of any other.
_INTERPOLATED = {(2, 1), (1, 2), (2, 2)}


def is_rare_sampling(error: Exception) -> bool:
    """simplejpeg raises KeyError for the header of 4:4:1."""
    return isinstance(error, KeyError) or "determine subsampling" in str(error)


def rare_jpeg_size(data: bytes | memoryview) -> tuple[int, int]:
    image = _open(data)
    return image.height, image.width


def rare_jpeg_pixels(data: bytes | memoryview, is_grey: bool) -> np.ndarray:
    pixels = _pixels(data, is_grey)
    # Pillow paints over data that ends early. Only then do more bytes change the picture.
    body = bytes(data).rpartition(_END)[0]
    if not body or not np.array_equal(pixels, _pixels(body + _FILLING + _END, is_grey)):
        raise ValueError("its data ends early")
    return pixels


def _open(data: bytes | memoryview) -> JpegImageFile:
    from PIL.JpegImagePlugin import JpegImageFile

    return JpegImageFile(io.BytesIO(data))


def _pixels(data: bytes | memoryview, is_grey: bool) -> np.ndarray:
    image, mode = _open(data), "L" if is_grey else "RGB"
    image.draft(mode, None)
    _, across, down, _ = zip(*image.layer, strict=True)
    factors = {(max(across) / x, max(down) / y) for x, y in zip(across, down, strict=True)}
    # Pillow has one switch that both takes TensorFlow's fast DCT and turns interpolation off.
    image.decoderconfig = (1, not factors & _INTERPOLATED)
    return np.atleast_3d(np.array(image.convert(mode)))
