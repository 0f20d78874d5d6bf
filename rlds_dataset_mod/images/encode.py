"""Pixels to JPEG and PNG files."""

from __future__ import annotations

import io
import struct
import threading

import deflate
import numpy as np
import simplejpeg

from rlds_dataset_mod.images.planes import Planes

JPEG_QUALITY = 95  # TensorFlow's default, and so what TFDS writes.
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By number of channels.
_SUB, _UP, _PAETH = 1, 2, 4
_TRIAL_ROWS = 12
_JFIF_DENSITY = slice(13, 18)
_300_DPI = struct.pack(">BHH", 1, 300, 300)


def is_on_helper_thread() -> bool:
    """Whether a call that holds the GIL, as kornia's all do, would keep other threads waiting."""
    return threading.current_thread() is not threading.main_thread()


def check_quality(quality: int) -> None:
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must be from 1 to 100, not {quality}")


def fits_jpeg(channels: int | None, dtype: np.dtype) -> bool:
    return dtype == np.uint8 and channels in (1, 3)


def encode_jpeg(pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    """The bytes that TensorFlow's encoder gives. simplejpeg's fast DCT would lose up to 0.8 dB to it."""
    is_grey = pixels.shape[2] == 1
    if is_grey or is_on_helper_thread():
        from PIL import Image

        file = io.BytesIO()
        image = Image.fromarray(_packed(pixels[..., 0] if is_grey else pixels))
        image.save(file, "jpeg", quality=quality, subsampling=-1 if is_grey else "4:2:0", dpi=(300, 300))
        return file.getvalue()
    import kornia_rs  # It writes the same bytes sooner.

    data = kornia_rs.io.encode_image_jpegturbo(_packed(pixels), int(quality), "4:2:0")
    return b"".join((data[: _JFIF_DENSITY.start], _300_DPI, data[_JFIF_DENSITY.stop :]))


def encode_planes(planes: Planes, quality: int = JPEG_QUALITY) -> bytes:
    """A JPEG with 4:2:0 chroma. Its fast DCT loses less than `decode_planes` gains by the accurate one."""
    if not planes.chroma:
        return encode_jpeg(planes.luma[..., None], quality)
    height, width = planes.size
    if height % 2 or width % 2:  # The encoder reads an odd side as if it were one longer.
        margins = ((0, height % 2), (0, width % 2))
        planes = planes.resized(planes.size, halves_chroma=False)
        planes = Planes(*(np.pad(plane, margins, "edge") for plane in (planes.luma, *planes.chroma)))
    planes = planes.resized(planes.size)
    luma, (blue, red) = planes.luma, planes.chroma
    if luma.strides[1] != 1 or luma.strides[0] < 0:  # Interleaved or flipped, as the chroma then is.
        luma, blue, red = luma.copy(), blue.copy(), red.copy()
    return simplejpeg.encode_jpeg_yuv_planes(luma[:height, :width], blue, red, int(quality))


def encode_png(pixels: np.ndarray) -> bytes:
    """Lossless, for uint8, uint16 and TFDS's one-channel float32.

    Written here because Pillow takes four times as long and cannot write 16-bit colour.
    """
    if pixels.dtype == np.float32:
        pixels = _packed(pixels).view(np.uint8)
    height, width, channels = pixels.shape
    rows = _packed(pixels.astype(pixels.dtype.newbyteorder(">"), copy=False)).view(np.uint8)
    scanlines, level = _filter_scanlines(rows.reshape(height, -1), channels * pixels.itemsize)
    image_data = _png_chunk(b"IDAT", deflate.zlib_compress(scanlines, level))
    return b"".join((png_start((height, width, channels), 8 * pixels.itemsize), image_data, PNG_END))


def png_start(shape: tuple[int, int, int], bits: int) -> bytes:
    """The signature and header of a PNG that is not interlaced and has no palette."""
    height, width, channels = shape
    header = struct.pack(">IIBB3x", width, height, bits, PNG_COLOUR_TYPES[channels])
    return PNG_SIGNATURE + _png_chunk(b"IHDR", header)


def _png_chunk(kind: bytes, content: bytes | bytearray) -> bytes:
    crc = deflate.crc32(content, deflate.crc32(kind))
    return b"".join((struct.pack(">I", len(content)), kind, content, struct.pack(">I", crc)))


def _packed(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] > 1 and pixels.strides[1] < 0:
        # NumPy copies a mirrored picture one pixel at a time, which takes five times as long as this.
        pixels = np.stack([pixels[..., channel] for channel in range(pixels.shape[2])], axis=-1)
    # Unlike ascontiguousarray, this also resets the stride of an axis of length one.
    return np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)


def _filter_scanlines(rows: np.ndarray, pixel_bytes: int) -> tuple[bytes, int]:
    """The rows under the filter that packs a strip of them best, and the effort worth spending on them."""
    strip = rows[len(rows) // 2 :][:_TRIAL_ROWS]
    size, best = min(
        (len(deflate.zlib_compress(_filtered(strip, pixel_bytes, kind)[1:].tobytes(), 1)), kind)
        for kind in (_SUB, _UP, _PAETH)
    )
    # Noisy data has no long matches for a deeper search to find.
    level = 1 if size > strip.size // 2 else 6
    return _filtered(rows, pixel_bytes, best).tobytes(), level


def _filtered(rows: np.ndarray, pixel_bytes: int, kind: int) -> np.ndarray:
    padded = np.zeros((rows.shape[0] + 1, rows.shape[1] + pixel_bytes), np.uint8)
    padded[1:, pixel_bytes:] = rows
    left, above, corner = padded[1:, :-pixel_bytes], padded[:-1, pixel_bytes:], padded[:-1, :-pixel_bytes]
    if kind == _PAETH:
        down, across = above.astype(np.int16) - corner, left.astype(np.int16) - corner
        left_cost, above_cost, corner_cost = np.abs(down), np.abs(across), np.abs(down + across)
        # Multiplying by a mask is several times faster than np.where on bytes.
        guess = corner + (above - corner) * (above_cost <= corner_cost)
        guess += (left - guess) * (left_cost <= np.minimum(above_cost, corner_cost))
    else:
        guess = left if kind == _SUB else above
    scanlines = np.full((rows.shape[0], rows.shape[1] + 1), kind, np.uint8)
    np.subtract(rows, guess, out=scanlines[:, 1:])
    return scanlines
