"""The file that holds a step index, or the part of one that a task made.

    MAGIC, a block for each episode, a block that describes the whole, and TRAILER, which tells where that is.

A block is JSON followed by the arrays that it refers to. Each has a checksum, and is read in place.
"""

from __future__ import annotations

import functools
import json
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from rlds_dataset_mod.atomic import hidden_sibling
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import Buffer
from rlds_dataset_mod.storage import Location, locate

# It is part of each file's name too, so that releases which share a cache do not replace each other's.
VERSION = 1
MAGIC = b"rlds step index" + bytes([VERSION])
TRAILER = struct.Struct("<QQ")  # The last block's offset and checksum.
EPISODE_ROW = np.dtype(
    [("offset", "<i8"), ("size", "<i8"), ("checksum", "<u8"), ("steps", "<i8"), ("source_index", "<i8")]
)
_JSON_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 16
_ARRAY = "$array"
# Unpacked blocks, of some kilobytes each, for all of a process's files together. Episodes are read at
# random, so the first are as good to keep as the latest.
_CONTENTS_KEPT = 2048
_open_files: weakref.WeakSet[IndexFile] = weakref.WeakSet()


class DamagedIndex(RldsModError):
    def __init__(self, file: object) -> None:
        super().__init__(f"The step index {file} is damaged. Delete it, and it will be built again.")


class EpisodeBlock(NamedTuple):
    data: Buffer
    steps: int
    source_index: int


class IndexFile:
    """Mapped into memory, so that all processes share one copy."""

    def __init__(self, location: Location) -> None:
        self.location = location
        with open(location.url, "rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise DamagedIndex(location)
            self._data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self.size = len(self._data)
        offset, checksum = TRAILER.unpack(self._data[-TRAILER.size :])
        self.summary = unpack_block(self._checked(self._data[offset : -TRAILER.size], checksum))
        self.episodes: np.ndarray = self.summary["episodes"]
        self._is_checked = bytearray(len(self.episodes))
        self._contents: dict[int, Json] = {}
        _open_files.add(self)

    def content(self, number: int) -> Json:
        """An episode's block, unpacked. It may be shared, so it must not be changed."""
        if (content := self._contents.get(number)) is None:
            content = unpack_block(self.block(number).data)
            if len(self._contents) < _CONTENTS_KEPT // len(_open_files):
                self._contents[number] = content
        return content

    def block(self, number: int) -> EpisodeBlock:
        offset, size, checksum, steps, source_index = self.episodes[number].item()
        data = self._data[offset : offset + size]
        if not self._is_checked[number]:
            self._checked(data, checksum)
            self._is_checked[number] = True
        return EpisodeBlock(data, steps, source_index)

    def _checked(self, data: memoryview, checksum: int) -> memoryview:
        if xxhash.xxh3_64_intdigest(data) != checksum:
            raise DamagedIndex(self.location)
        return data


@contextmanager
def writing(location: Location, summary: Json) -> Iterator[Callable[[EpisodeBlock], None]]:
    """Yields a function that adds an episode. The file appears whole, with `summary` as it is by then."""
    temporary, rows, offset = locate(hidden_sibling(location.url, "tmp")), bytearray(), len(MAGIC)
    with temporary.create() as file:

        def add(block: EpisodeBlock) -> None:
            nonlocal offset
            row = (offset, len(block.data), xxhash.xxh3_64_intdigest(block.data), *block[1:])
            rows.extend(np.array(row, EPISODE_ROW).tobytes())
            file.write(block.data)
            offset += len(block.data)

        file.write(MAGIC)
        yield add
        last = pack_block(summary | {"episodes": np.frombuffer(rows, EPISODE_ROW)})
        file.write(last + TRAILER.pack(offset, xxhash.xxh3_64_intdigest(last)))
    os.replace(temporary.url, location.url)


def pack_block(content: Json) -> bytes:
    """`content` may hold arrays of anything but objects."""
    arrays = bytearray()

    def refer_to(array: np.ndarray) -> Json:
        reference = {_ARRAY: [json.dumps(dtype_to_descr(array.dtype)), array.shape, len(arrays)]}
        arrays.extend(_padded(array.tobytes()))
        return reference

    text = json.dumps(content, default=refer_to, separators=(",", ":")).encode()
    return _padded(_JSON_LENGTH.pack(len(text)) + text) + arrays


def unpack_block(block: Buffer) -> Json:
    """Its arrays are read-only views of `block`."""
    end = _JSON_LENGTH.size + _JSON_LENGTH.unpack_from(block)[0]
    start = end + -end % _ALIGNMENT

    def resolve(found: Json) -> Json | np.ndarray:
        if _ARRAY not in found:
            return found
        dtype, shape, offset = found[_ARRAY]
        return np.ndarray(shape, _dtype(dtype), block, start + offset)

    content: Json = json.loads(bytes(block[_JSON_LENGTH.size : end]), object_hook=resolve)
    return content


@functools.cache
def _dtype(description: str) -> np.dtype:
    return descr_to_dtype(json.loads(description))


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _ALIGNMENT)
