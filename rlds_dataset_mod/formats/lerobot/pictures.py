"""Pictures that lie inside the tables, in the forms that lerobot's readers give back unchanged."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.layout import V3, DeclaredFeature
from rlds_dataset_mod.images.decode import decode_image, read_header
from rlds_dataset_mod.images.encode import encode_png
from rlds_dataset_mod.images.video import VideoFrame

_PNG_COLOUR_TYPE_OFFSET, _PALETTE = 25, 3


class WrongSize(Exception):
    """A frame has another height or width than its feature."""


class EmbeddedForm(NamedTuple):
    height: int
    width: int
    dtype: np.dtype
    format: str


def video_frame(cell: Cell, feature: DeclaredFeature) -> np.ndarray:
    """A cell decodes a JPEG with TensorFlow's fast transform, which would cost the video about 1 dB."""
    if not cell.edits and cell.leaf.kind == "image" and isinstance(cell.stored, bytes | memoryview):
        with suppress(DataError, ValueError):  # The usual way names what is wrong with the file.
            if read_header(cell.stored)[:3] == ("jpeg", *feature.shape[:2]):
                return simplejpeg.decode_jpeg(cell.stored, "RGB")
    return _pixels_of(cell, feature)


def _pixels_of(cell: Cell, feature: DeclaredFeature) -> np.ndarray:
    pixels = cell.value()
    _check_size(pixels.shape[:2], feature)
    return pixels.reshape(feature.shape)


def embed(cell: Cell, feature: DeclaredFeature, version: str) -> bytes:
    """The file to store for a frame: its stored bytes wherever Pillow reads those as the feature says."""
    leaf = feature.leaf
    if leaf.dtype != np.uint8 and (leaf.dtype != np.uint16 or version != V3):
        # lerobot 0.3.3 takes 16-bit values for signed ones, so they are widened.
        plane = _pixels_of(cell, feature)[..., 0].astype(np.float32 if leaf.dtype.kind == "f" else np.int32)
        file = io.BytesIO()
        Image.fromarray(plane).save(file, "tiff", compression="tiff_adobe_deflate")
        return file.getvalue()
    if leaf.kind != "image" or (isinstance(cell.stored, VideoFrame) and not leaf.format_chosen):
        return encode_png(_pixels_of(cell, feature))
    data = bytes(cell.encode(leaf)[0])
    try:
        header = read_header(data)
        _check_size(header[1:3], feature)
        is_plain = header.format == "jpeg" or (
            header.format == "png" and data[_PNG_COLOUR_TYPE_OFFSET] != _PALETTE
        )
        if is_plain and (header.channels, header.sample_bytes) == (feature.shape[2], leaf.dtype.itemsize):
            return data
        return encode_png(decode_embedded(data, feature))
    except DataError as error:
        raise DataError(f"step {cell.step}, key {leaf.key}: {error}") from None


def is_tiff(data: bytes) -> bool:
    return data[:4] in (b"II*\0", b"MM\0*")


def decode_embedded(data: bytes, feature: DeclaredFeature) -> np.ndarray:
    if is_tiff(data):
        stored = _decode_tiff(data)
        pixels = stored.astype(feature.leaf.dtype, copy=False)
        if pixels is not stored and not np.array_equal(pixels, stored):
            raise DataError(f"a frame holds {stored.dtype}, where the others hold {pixels.dtype}")
        return pixels
    return decode_image(data, feature.shape[2], feature.leaf.dtype)


def describe_embedded(data: bytes) -> EmbeddedForm:
    if is_tiff(data):
        pixels = _decode_tiff(data)
        return EmbeddedForm(pixels.shape[0], pixels.shape[1], pixels.dtype, "tiff")
    header = read_header(data)
    return EmbeddedForm(header.height, header.width, np.dtype(f"u{header.sample_bytes}"), header.format)


def _decode_tiff(data: bytes) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(data), formats=("TIFF",)) as image:
            pixels = np.atleast_3d(np.array(image))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"the TIFF image is corrupt or truncated ({error})") from None
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _check_size(size: tuple[int, ...], feature: DeclaredFeature) -> None:
    if size != feature.shape[:2]:
        raise WrongSize(f"{size[0]}x{size[1]}, not {feature.shape[0]}x{feature.shape[1]}")
