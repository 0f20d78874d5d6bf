"""Remembers what an EpisodeMod was handed, to tell afterwards which values it changed."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xxhash

from rlds_dataset_mod.episodes.column import Column


def value_hash(value: object) -> Hashable:
    """Equal for equal arrays, texts, or lists of them."""
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        return tuple(map(value_hash, value))
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return repr(value)
    content = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return value.shape, value.dtype.str, xxhash.xxh3_128_digest(content)


def _hashes(values: Any, depth: int) -> list[Hashable]:
    """One for each item that lies `depth` sequences deep."""
    if not depth:
        return [value_hash(values)]
    return [found for row in values for found in _hashes(row, depth - 1)]


def _overlap(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first is second or np.may_share_memory(first, second)
    return first is second


class _Read(NamedTuple):
    values: object
    depth: int
    hashes: list[Hashable]


class Reads:
    def __init__(self) -> None:
        self._unassigned: dict[str, _Read] = {}
        self._frame_hashes: dict[str, list[Hashable]] = {}
        self._changed: set[str] = set()

    def note_read(self, key: str, column: Column, values: object) -> None:
        self._check(key)
        is_image = column.leaf.kind == "image"
        depth = len(column.leaf.levels) if is_image else 0
        read = self._unassigned[key] = _Read(values, depth, _hashes(values, depth))
        if is_image:
            self._frame_hashes[key] = read.hashes

    def note_assigned(self, key: str, values: object) -> list[Hashable] | None:
        """Returns the hash of each frame that `key` held until now, if they were read."""
        self._changed.discard(key)
        self._unassigned = {
            other: read
            for other, read in self._unassigned.items()
            if other != key and not _overlap(read.values, values)
        }
        return self._frame_hashes.pop(key, None)

    def changed_but_not_assigned(self) -> list[str]:
        for key in list(self._unassigned):
            self._check(key)
        return sorted(self._changed)

    def _check(self, key: str) -> None:
        read = self._unassigned.pop(key, None)
        if read and _hashes(read.values, read.depth) != read.hashes:
            self._changed.add(key)
