"""Inflates a large PNG's data ahead of its decoder.

That is most of the work of decoding, and ISA-L lets other threads run meanwhile, which kornia does not.
"""

from __future__ import annotations

import struct

import deflate
from isal import igzip_lib, isal_zlib

_MIN_BYTES = 1 << 16  # For a smaller file, the extra calls cost more than threads gain.
_CHUNK_START = struct.Struct(">I4s")
_CRC = struct.Struct(">I")
_STORED_BLOCK = struct.Struct("<BHH")
_MAX_BLOCK_BYTES = 0xFFFF


def inflated_png(data: bytes | memoryview, scanline_bytes: int) -> bytes | None:
    """The same PNG with its scanlines stored uncompressed.

    None if it is small, or if anything about its data is unexpected, which is for the decoder to judge.
    """
    view = memoryview(data)
    found = _data_chunks(view) if len(view) >= _MIN_BYTES else None
    if found is None:
        return None
    start, end, stream = found
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        scanlines = memoryview(inflater.decompress(stream, scanline_bytes + 1))
    except isal_zlib.error:  # type: ignore[misc]  # Its stub declares an instance.
        return None
    if len(scanlines) != scanline_bytes or not inflater.eof or inflater.unused_data:
        return None
    pieces: list[bytes | memoryview] = [b"IDAT", stream[:2]]
    for offset in range(0, scanline_bytes, _MAX_BLOCK_BYTES):
        block = scanlines[offset : offset + _MAX_BLOCK_BYTES]
        is_last = offset + len(block) == scanline_bytes
        pieces += (_STORED_BLOCK.pack(is_last, len(block), len(block) ^ 0xFFFF), block)
    pieces.append(stream[-4:])  # The checksum of the scanlines.
    crc = 0
    for piece in pieces:
        crc = deflate.crc32(piece, crc)
    length = sum(map(len, pieces)) - 4
    return b"".join((view[:start], _CRC.pack(length), *pieces, _CRC.pack(crc), view[end:]))


def _data_chunks(view: memoryview) -> tuple[int, int, bytes] | None:
    """Where the first run of IDAT chunks starts and ends, and its contents."""
    contents: list[memoryview] = []
    start = position = 8
    while position + _CHUNK_START.size <= len(view):
        length, kind = _CHUNK_START.unpack_from(view, position)
        end = position + _CHUNK_START.size + length
        if kind != b"IDAT":
            if contents:
                return start, position, b"".join(contents)
            start = end + _CRC.size
        elif view[end : end + _CRC.size] == _CRC.pack(deflate.crc32(view[position + 4 : end])):
            contents.append(view[position + _CHUNK_START.size : end])
        else:
            return None
        position = end + _CRC.size
    return None
