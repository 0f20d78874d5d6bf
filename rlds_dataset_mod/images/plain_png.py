"""Decodes a large PNG while other threads run, which kornia does not allow.

ISA-L inflates the scanlines and FFmpeg undoes their filters. FFmpeg overlooks damage, so it gets only
files that have been found sound here.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np
from fastcrc import crc32
from isal import igzip_lib, isal_zlib

from rlds_dataset_mod.images.encode import PNG_END, png_start

if TYPE_CHECKING:
    from av.video.plane import VideoPlane

_MIN_BYTES = 1 << 16  # For a smaller file, the extra calls cost more than threads gain.
_CHUNK_START = struct.Struct(">I4s")
_CRC = struct.Struct(">I")
_STORED_BLOCK = struct.Struct("<BHH")
_MAX_BLOCK_BYTES = 0xFFFF
_LAST_FILTER = 4
# Optional chunks that change what the picture is: a transparent colour, a colour space that may not be RGB,
# and those of an animation.
_AFFECTING_PIXELS = {b"tRNS", b"cICP", b"acTL", b"fcTL", b"fdAT"}


def plain_png_pixels(data: bytes | memoryview, shape: tuple[int, int, int], bits: int) -> np.ndarray | None:
    """The pixels of a PNG without a palette, interlacing or a transparent colour.

    None if it is small, or if anything about it is unexpected, which is for another decoder to judge.
    """
    height, width, channels = shape
    start = png_start(shape, bits)
    view = memoryview(data)
    if len(view) < _MIN_BYTES or view[: len(start)] != start or view[-len(PNG_END) :] != PNG_END:
        return None
    stream = _image_data(view[len(start) : -len(PNG_END)])
    row_bytes = 1 + width * channels * bits // 8
    scanlines = stream and _inflated(stream, height * row_bytes)
    if not (stream and scanlines) or max(scanlines[::row_bytes]) > _LAST_FILTER:
        return None
    # FFmpeg would inflate several times as slowly, and it checks no CRC.
    pieces = [stream[:2], *_stored_blocks(memoryview(scanlines)), stream[-4:]]
    chunk_start = _CHUNK_START.pack(sum(map(len, pieces)), b"IDAT")
    plane = _first_plane(b"".join((start, chunk_start, *pieces, bytes(_CRC.size), PNG_END)))
    if plane is None:
        return None
    stored = np.dtype(f">u{bits // 8}")
    strides = (plane.line_size, channels * stored.itemsize, stored.itemsize)
    pixels: np.ndarray = np.ndarray(shape, stored, plane, strides=strides)  # type: ignore[arg-type]
    return np.ascontiguousarray(pixels, stored.newbyteorder("="))


def _image_data(chunks: memoryview) -> bytes | None:
    """The contents of the IDAT chunks, if all chunks are sound and the others only describe the picture."""
    contents: list[memoryview] = []
    position = end_of_data = 0
    while position + _CHUNK_START.size <= len(chunks):
        length, kind = _CHUNK_START.unpack_from(chunks, position)
        end = position + _CHUNK_START.size + length
        if chunks[end : end + _CRC.size] != _CRC.pack(crc32.iso_hdlc(chunks[position + 4 : end])):
            return None
        if kind == b"IDAT" and (not contents or position == end_of_data):
            contents.append(chunks[position + _CHUNK_START.size : end])
            end_of_data = end + _CRC.size
        elif not (kind.isalpha() and kind[:1].islower()) or kind in _AFFECTING_PIXELS:
            return None
        position = end + _CRC.size
    return b"".join(contents) if position == len(chunks) else None


def _inflated(stream: bytes, size: int) -> bytes | None:
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        scanlines = inflater.decompress(stream, size + 1)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub declares an instance.
        return None
    return scanlines if len(scanlines) == size and inflater.eof and not inflater.unused_data else None


def _stored_blocks(data: memoryview) -> list[bytes | memoryview]:
    """A deflate stream that holds `data` uncompressed."""
    pieces: list[bytes | memoryview] = []
    for offset in range(0, len(data), _MAX_BLOCK_BYTES):
        block = data[offset : offset + _MAX_BLOCK_BYTES]
        is_last = offset + len(block) == len(data)
        pieces += (_STORED_BLOCK.pack(is_last, len(block), len(block) ^ 0xFFFF), block)
    return pieces


def _first_plane(png: bytes) -> VideoPlane | None:
    import av

    # A decoder that was used before would take this for a video's next frame, and add the last one to it.
    decoder = av.CodecContext.create("png", "r")
    decoder.thread_count = 1
    try:
        (frame,) = decoder.decode(av.Packet(png))
    except av.FFmpegError:
        return None
    return frame.planes[0]
