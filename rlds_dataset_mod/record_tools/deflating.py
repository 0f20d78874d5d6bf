"""One GZIP or ZLIB stream from chunks that were compressed apart, as pigz does it.

TensorFlow stops reading a ZLIB file at the end of its first stream, so whole streams cannot be joined.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from isal import isal_zlib as zlib  # Three times as fast as the standard module, for 2% in size.

from rlds_dataset_mod.records.framing import Buffer, ByteSink

Compression = Literal["none", "gzip", "zlib"]

# Pixels have few long matches, so higher levels take several times as long to save a few percent.
_LEVEL = 1
_ZLIB_HEADER = b"\x78\x01"
_LAST_BLOCK = b"\x03\x00"
_ADLER_BASE = 65521


class DeflatedChunk(NamedTuple):
    pieces: list[Buffer]
    size: int  # Before compression.
    adler: int


class ChunkDeflater:
    def __init__(self, compression: Compression) -> None:
        self.compression = compression
        window = -zlib.MAX_WBITS if compression == "zlib" else 16 + zlib.MAX_WBITS
        self.stream = None if compression == "none" else zlib.compressobj(_LEVEL, wbits=window)
        self.pieces: list[Buffer] = []
        self.size, self.adler = 0, 1

    def write(self, data: Buffer) -> None:
        self.pieces.append(self.stream.compress(data) if self.stream else data)
        self.size += len(data)
        if self.compression == "zlib":
            self.adler = zlib.adler32(data, self.adler)

    def finish(self) -> DeflatedChunk:
        if self.stream:
            # A GZIP file may hold many members. A ZLIB chunk ends on a byte and leaves the stream open.
            self.pieces.append(
                self.stream.flush(zlib.Z_SYNC_FLUSH if self.compression == "zlib" else zlib.Z_FINISH)
            )
        return DeflatedChunk(self.pieces, self.size, self.adler)


class ChunkJoiner:
    def __init__(self, sink: ByteSink, compression: Compression) -> None:
        self.sink, self.is_zlib, self.adler = sink, compression == "zlib", 1
        if self.is_zlib:
            sink.write(_ZLIB_HEADER)

    def add(self, chunk: DeflatedChunk) -> None:
        for piece in chunk.pieces:
            self.sink.write(piece)
        # The checksum of two texts end to end, from each one's; Python's zlib does not offer it.
        (high, low), (next_high, next_low) = divmod(self.adler, 1 << 16), divmod(chunk.adler, 1 << 16)
        high = (high + next_high + chunk.size * (low - 1)) % _ADLER_BASE
        self.adler = high << 16 | (low + next_low - 1) % _ADLER_BASE

    def finish(self) -> None:
        if self.is_zlib:
            self.sink.write(_LAST_BLOCK + self.adler.to_bytes(4, "big"))
