"""Reading GZIP and ZLIB files, which are told from their bytes since their names often lie."""

from __future__ import annotations

import io
import zlib
from typing import Any, BinaryIO

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.framing import is_record_header

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_BLOCK_BYTES = 1 << 16


def is_compressed(head: bytes) -> bool:
    # A record's length can begin like either header, so its CRC decides first.
    if len(head) < 2 or is_record_header(head):
        return False
    is_zlib = head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return is_zlib or head.startswith(b"\x1f\x8b")


def check_compression_type(compression_type: str | None) -> None:
    if compression_type and str(compression_type).lower() not in ("gzip", "zlib"):
        raise ValueError(f"compression_type must be 'gzip', 'zlib' or None, not {compression_type!r}.")


def decompressed(file: BinaryIO, name: str) -> BinaryIO:
    return io.BufferedReader(_Inflater(file, name), _BLOCK_BYTES)


class _Inflater(io.RawIOBase):
    """The standard library has no file object for ZLIB. This one reads streams laid end to end, too."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        self.stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self.stream.eof:
                source = self._after_padding()
                if not source:
                    return 0
                self.stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            else:
                source = self.stream.unconsumed_tail or self.file.read(_BLOCK_BYTES)
            try:
                data = self.stream.decompress(source, len(buffer))
            except zlib.error as error:
                raise DataError(f"{self.name}: the compressed data is corrupt ({error})") from None
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not source and not self.stream.eof:
                raise DataError(f"{self.name}: the file is truncated inside its compressed data")

    def _after_padding(self) -> bytes:
        # Like gzip, allow the zeros with which tapes and block devices fill a file.
        source = self.stream.unused_data.lstrip(b"\0")
        while not source and (block := self.file.read(_BLOCK_BYTES)):
            source = block.lstrip(b"\0")
        return source
