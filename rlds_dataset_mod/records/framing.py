"""TFRecord framing: the project's one reader and one writer.

A record is its length (8 bytes), the length's masked CRC32C (4), the payload, and the payload's (4).
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, Protocol

from fastcrc import crc32

from rlds_dataset_mod.errors import DataError

Buffer = bytes | memoryview

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
FRAMING_BYTES = HEADER.size + FOOTER.size
MAX_RECORD_BYTES = 2**31 - 1
_LIMIT = "the limit of 2 GiB that protobuf sets on one record"
_SCAN_BYTES = 1 << 20
_MAX_JOINED_BYTES = 1 << 16  # Up to here, one copy costs less than two calls for each piece.
# A length that fits in four bytes: rare enough to check each one's CRC. Runs of zeros are not rare,
# so a length of zero counts only before the first byte of its CRC.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\x00{8}[^\x29]).{4}\x00{4}.{4})", re.DOTALL)

_crc32c = crc32.iscsi


def _mask(crc: int) -> int:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def is_record_header(head: bytes) -> bool:
    return len(head) >= HEADER.size and _mask(_crc32c(head[:8])) == HEADER.unpack_from(head)[1]


def describe_failed_download(head: bytes) -> str | None:
    """What a file that begins with `head` is, if it is one of the things that failed downloads leave."""
    if not head:
        return "is empty; download it again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the data; run `git lfs pull`"
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|error)", head, re.IGNORECASE):
        return "is an HTML or XML error page, not the data; download it again"
    return None


class RecordReader:
    """Reads records from `stream`, checking both CRCs.

    `offset` and `number` say where the next record is. `size`, where known, lets a false length be
    refused before it is allocated. After a DataError, `recover` moves on to the next record.
    """

    def __init__(
        self, stream: BinaryIO, name: str, *, size: int | None = None, offset: int = 0, number: int = 0
    ) -> None:
        self.stream, self.name, self.size = stream, name, size
        self.offset, self.number = offset, number
        self.checksum = 0  # The stored CRC of the record last read or skipped.
        if offset:
            stream.seek(offset)

    def __iter__(self) -> Iterator[bytes]:
        read, last_header, length = self.stream.read, b"", 0
        while header := read(HEADER.size):
            if header != last_header:  # Records of one length share a header, which is checked once.
                last_header, length = header, self._check_header(header)
            yield self._check_payload(read(length), read(FOOTER.size), length)

    def read(self) -> bytes | None:
        """The next payload, or None at the end of the file."""
        header = self.stream.read(HEADER.size)
        if not header:
            return None
        length = self._check_header(header)
        return self._check_payload(self.stream.read(length), self.stream.read(FOOTER.size), length)

    def skip(self, *, read_checksum: bool = False) -> bool:
        """Seeks past one record without reading its payload. False at the end of the file."""
        header = self.stream.read(HEADER.size)
        if not header:
            return False
        length = self._check_header(header)
        if read_checksum:
            self.stream.seek(self.offset + HEADER.size + length)
            footer = self.stream.read(FOOTER.size)
            if len(footer) < FOOTER.size:
                raise self._truncated(length)
            (self.checksum,) = FOOTER.unpack(footer)
        self.offset += length + FRAMING_BYTES
        self.number += 1
        self.stream.seek(self.offset)
        return True

    def recover(self) -> None:
        """Counts the damage at `offset` as one record and moves to the next sound header, or the end."""
        assert self.size is not None
        self.stream.seek(self.offset)
        header = self.stream.read(HEADER.size)
        end = self.offset + HEADER.unpack(header)[0] + FRAMING_BYTES if is_record_header(header) else None
        self.offset = end if end is not None and end <= self.size else self._find_header(self.offset + 1)
        self.number += 1
        self.stream.seek(self.offset)

    def _find_header(self, start: int) -> int:
        assert self.size is not None
        for block_start in range(start, self.size, _SCAN_BYTES):
            self.stream.seek(block_start)
            block = self.stream.read(_SCAN_BYTES + HEADER.size - 1)
            for match in _POSSIBLE_HEADER.finditer(block):
                if is_record_header(block[match.start() : match.start() + HEADER.size]):
                    return block_start + match.start()
        return self.size

    def _check_header(self, header: bytes) -> int:
        if len(header) < HEADER.size:
            raise self._damaged("the file is truncated inside the record's header")
        length, crc = HEADER.unpack(header)
        if _mask(_crc32c(header[:8])) != crc:
            failed_download = self.offset == 0 and describe_failed_download(header + self.stream.read(256))
            if failed_download:
                raise DataError(f"{self.name} {failed_download}")
            raise self._damaged("the length does not match its CRC (the file is corrupt, or not TFRecord)")
        if length > MAX_RECORD_BYTES:
            raise self._damaged(f"its length, {length:,} bytes, is past {_LIMIT}")
        if self.size is not None and self.offset + length + FRAMING_BYTES > self.size:
            raise self._truncated(length)
        return length

    def _check_payload(self, payload: bytes, footer: bytes, length: int) -> bytes:
        if len(footer) < FOOTER.size:
            raise self._truncated(length)
        (self.checksum,) = FOOTER.unpack(footer)
        if _mask(_crc32c(payload)) != self.checksum:
            raise self._damaged("the data does not match its CRC (the file is corrupt)")
        self.offset += length + FRAMING_BYTES
        self.number += 1
        return payload

    def _truncated(self, length: int) -> DataError:
        return self._damaged(f"the file is truncated inside this record of {length:,} bytes")

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self.name}: record {self.number} at offset {self.offset}: {cause}")


class ByteSink(Protocol):
    def write(self, data: Buffer, /) -> object: ...


def write_record(sink: ByteSink, pieces: Sequence[Buffer]) -> int:
    """Writes one record whose payload is `pieces` end to end, and returns the CRC that it stored."""
    length = sum(map(len, pieces))
    if length > MAX_RECORD_BYTES:
        raise DataError(f"a record of {length:,} bytes is past {_LIMIT}")
    sink.write(HEADER.pack(length, _mask(_crc32c(length.to_bytes(8, "little")))))
    if length <= _MAX_JOINED_BYTES:
        pieces = [b"".join(pieces)]
    crc = 0
    for piece in pieces:
        crc = _crc32c(piece, crc)
        sink.write(piece)
    sink.write(FOOTER.pack(stored := _mask(crc)))
    return stored
