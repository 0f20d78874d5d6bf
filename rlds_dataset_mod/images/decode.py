"""Image files to pixels, with the values that TensorFlow's decode_image gives."""

from __future__ import annotations

import functools
import io
import re
import struct
import zlib
from typing import NamedTuple

import numpy as np
import simplejpeg

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.images.encode import PNG_COLOUR_TYPES, PNG_SIGNATURE, is_on_helper_thread
from rlds_dataset_mod.images.plain_png import plain_png_pixels
from rlds_dataset_mod.images.planes import Planes
from rlds_dataset_mod.images.rare_jpeg import is_rare_sampling, rare_jpeg_pixels, rare_jpeg_size

MAX_VALUE_BYTES = 512 << 20
VALUE_LIMIT = "the limit of 512 MiB on one decoded value"
_PNG_CHANNELS = {colour_type: channels for channels, colour_type in PNG_COLOUR_TYPES.items()}
_PNG_HEADER = struct.Struct(">16xIIBB")
_PNG_MODES = {1: "mono", 3: "rgb", 4: "rgba"}
_JFIF_START = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01"
_JFIF_END = 20
_USUAL_HEADER_BYTES = 623  # Of a colour JPEG from TensorFlow, Pillow or OpenCV.
_START_OF_RGB_JPEG = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
# How libjpeg, TurboJPEG, kornia and Pillow word a failure to allocate.
_NO_MEMORY = re.compile(r"insufficient memory|allocation fail|out of memory|MemoryError", re.IGNORECASE)


class ImageHeader(NamedTuple):
    format: str
    height: int
    width: int
    channels: int
    sample_bytes: int = 1


def read_header(data: bytes | memoryview) -> ImageHeader:
    """What the bytes say they are; a feature's declared size and format may be wrong."""
    if not len(data):
        raise DataError("the image is empty")
    try:
        if data[:8] == PNG_SIGNATURE:
            width, height, bits, colour_type = _PNG_HEADER.unpack_from(data)
            return ImageHeader("png", height, width, _PNG_CHANNELS.get(colour_type, 3), 1 + (bits == 16))
        if data[:2] == b"\xff\xd8":
            height, width, colour_space, _ = _jpeg_header(data, _USUAL_HEADER_BYTES)
            return ImageHeader("jpeg", height, width, 1 if colour_space == "Gray" else 3)
        from PIL import Image

        with Image.open(io.BytesIO(data), formats=("BMP", "GIF", "WEBP")) as image:
            return ImageHeader(str(image.format).lower(), image.height, image.width, 3)
    except Exception as error:  # The libraries share no narrower type.
        raise _refusal("the image's header is corrupt", error) from None


def decode_image(data: bytes | memoryview, channels: int | None, dtype: np.dtype) -> np.ndarray:
    """A writable (height, width, channels) array of uint8, uint16 or float32."""
    if dtype == np.float32:  # TFDS keeps each float's four bytes as one RGBA pixel.
        if read_header(data)[3:] != (4, 1):
            raise DataError("a float32 image must be stored as an 8-bit RGBA PNG")
        return decode_image(data, 4, np.dtype(np.uint8)).view(np.float32)
    header = read_header(data)
    channels = channels or header.channels
    if _is_too_large(header, channels):
        raise DataError(f"the image claims {header.height}x{header.width} pixels, past {VALUE_LIMIT}")
    try:
        if header.format == "jpeg":
            # The fast DCT is TensorFlow's default, so these are the pixels that training code has seen.
            pixels = _decode_jpeg(data, "GRAY" if channels <= 2 else "RGB", fastdct=True)
        elif header.format == "png":
            pixels = _decode_png(data, header)
        else:
            pixels = _decode_with_pillow(data)
    except Exception as error:
        raise _refusal(f"the {header.format.upper()} image is corrupt or truncated", error) from None
    if pixels.dtype != dtype:
        pixels = pixels.astype(dtype) * 257 if dtype == np.uint16 else (pixels >> 8).astype(dtype)
    return _with_channels(pixels, channels)


def decode_planes(data: bytes | memoryview, header: ImageHeader) -> Planes | None:
    """The planes of a grey or YCbCr JPEG. None for any other, and for damage, which `decode_image` names.

    The decoder is the one that `decode_image` uses, so the two refuse the same files.
    """
    if header.format != "jpeg" or _is_too_large(header, header.channels):
        return None
    try:
        if header.channels == 1:
            return Planes(_decode_jpeg(data, "GRAY")[..., 0])
        is_jfif = data[: len(_JFIF_START)] == _JFIF_START  # Which says YCbCr.
        if not is_jfif and _jpeg_header(data, _USUAL_HEADER_BYTES)[2] != "YCbCr":
            return None
        # simplejpeg offers no YCbCr, but leaves alone the samples of a file that is labelled RGB.
        relabelled = _START_OF_RGB_JPEG + data[_JFIF_END if is_jfif else 2 :]
        _, _, colour_space, subsampling = _jpeg_header(
            relabelled, _USUAL_HEADER_BYTES + len(relabelled) - len(data)
        )
        if colour_space != "RGB":
            return None
        # Fast upsampling repeats each chroma sample, so every other one gives back the stored plane.
        samples = _decode_jpeg(relabelled, "RGB", fastupsample=True)
    except (OSError, SyntaxError, ValueError):  # The first two are Pillow's.
        return None
    down = 2 if subsampling in ("420", "440") and header.height % 2 == 0 else 1
    across = 2 if subsampling in ("420", "422") and header.width % 2 == 0 else 1
    return Planes(samples[..., 0], samples[::down, ::across, 1], samples[::down, ::across, 2])


def _jpeg_header(data: bytes | memoryview, likely_length: int) -> tuple[int, int, str, str]:
    """The height and width; and the colour space and subsampling, unless the latter is a rare one."""
    try:
        known = _whole_jpeg_header(bytes(data[:likely_length]))
        return known or simplejpeg.decode_jpeg_header(data, strict=False)
    except (KeyError, ValueError) as error:
        if not is_rare_sampling(error):
            raise
        return *rare_jpeg_size(data), "", ""


@functools.lru_cache(maxsize=32)  # The frames of one camera share their header.
def _whole_jpeg_header(start: bytes) -> tuple[int, int, str, str] | None:
    try:
        return simplejpeg.decode_jpeg_header(start, strict=True)
    except ValueError:
        return None


def _refusal(fault: str, error: Exception) -> Exception:
    """A DataError for a decoder's complaint, unless the cause lies in this process."""
    # The data is in memory, so a failed system call is not its fault. Pillow's complaints have no errno.
    if isinstance(error, MemoryError | ImportError) or (isinstance(error, OSError) and error.errno):
        return error
    if _NO_MEMORY.search(str(error)):
        return MemoryError(str(error))
    cause = "it is no JPEG or PNG" if "cannot identify" in str(error) else error
    return DataError(f"{fault} ({cause})")


def _is_too_large(header: ImageHeader, channels: int) -> bool:
    samples = header.height * header.width * max(channels, header.channels)
    return samples * header.sample_bytes > MAX_VALUE_BYTES


def _decode_jpeg(data: bytes | memoryview, colour_space: str, **options: bool) -> np.ndarray:
    try:
        return simplejpeg.decode_jpeg(data, colour_space, **options)
    except ValueError as error:
        if is_rare_sampling(error):
            return rare_jpeg_pixels(data, is_grey=colour_space == "GRAY")
        # Many webcams pad their frames; every other warning means lost pixels.
        if "extraneous bytes" not in str(error) or b"\xff\xd9" not in bytes(data[-4096:]):
            raise
        return simplejpeg.decode_jpeg(data, colour_space, strict=False, **options)


def _decode_png(stored: bytes | memoryview, header: ImageHeader) -> np.ndarray:
    shape = (header.height, header.width, header.channels)
    pixels = plain_png_pixels(stored, shape, 8 * header.sample_bytes) if is_on_helper_thread() else None
    if pixels is not None:
        return pixels
    import kornia_rs

    data, size = bytes(stored), shape[:2]
    bits, colour_type = data[24:26]
    np.empty((*shape, header.sample_bytes), np.uint8)  # Raises MemoryError, where kornia would panic.
    if bits == 16 and header.channels == 2:
        # Neither library reads 16-bit grey with alpha, but 8-bit RGBA has the same layout.
        chunk = data[12:24] + bytes([8, PNG_COLOUR_TYPES[4]]) + data[26:29]
        relabelled = data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]
        return kornia_rs.io.decode_image_png_u8(relabelled, size, "rgba").view(">u2").astype(np.uint16)
    if bits == 16:
        return kornia_rs.io.decode_image_png_u16(data, size, _PNG_MODES[header.channels])
    has_colour_key = b"tRNS" in data[: data.find(b"IDAT")]
    if bits == 8 and _PNG_CHANNELS.get(colour_type) in _PNG_MODES and not has_colour_key:
        return kornia_rs.io.decode_image_png_u8(data, size, _PNG_MODES[header.channels])
    return _decode_with_pillow(data)


def _decode_with_pillow(data: bytes | memoryview) -> np.ndarray:
    from PIL import Image

    with Image.open(io.BytesIO(data)) as image:
        return np.array(image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA"))


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    stored = pixels.shape[2]
    if stored == channels:
        return pixels
    colour = pixels[..., : 3 if stored >= 3 else 1]
    if channels >= 3 > stored:
        colour = colour.repeat(3, axis=2)
    elif stored >= 3 > channels:
        colour = (colour @ np.array([[9797], [19234], [3737]]) >> 15).astype(pixels.dtype)  # libpng's luma
    if channels % 2:
        return np.ascontiguousarray(colour)
    alpha = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max) if stored % 2 else pixels[..., -1:]
    return np.concatenate([colour, alpha], axis=2)
