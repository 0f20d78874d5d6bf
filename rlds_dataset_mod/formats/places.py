"""How a shard tells where a column's values lie, and later reads single ones without their episode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.images.video import VideoFrame

if TYPE_CHECKING:
    from rlds_dataset_mod.formats.source import Shard, StoredEpisode

# Arrays and JSON that only the format understands. Step indexes store them, so their meaning must not change.
PlaceTable = Mapping[str, Any]


class ColumnPlace(NamedTuple):
    """Where one column of one episode lies."""

    leaf: Leaf
    number: int  # Of the episode, in its shard.
    offset: int  # Its `StoredEpisode.offset`.
    table: PlaceTable | None


@dataclass(frozen=True)
class Places:
    """Works for any shard, by reading the whole episode again. A format that can do better extends it."""

    shard: Shard

    def locate(self, stored: StoredEpisode, column: Column) -> PlaceTable | None:
        """What `reader` needs to find single values of a column of `stored`. None if it cannot."""
        return None

    def reader(self, place: ColumnPlace) -> Callable[[int], Cell]:
        """Gives the cell at a position of the column. The caller compares it with its earlier `checksum`."""
        stored = self.shard.read_at(place.number, place.offset)
        if stored.damage:
            raise stored.damage
        return self.shard.column_store(stored.content).read(place.leaf).cells().__getitem__


def checksum(cell: Cell) -> int:
    """Of the cell's stored value, whatever edits are pending."""
    stored = cell.stored
    if isinstance(stored, np.ndarray):
        return xxhash.xxh3_64_intdigest(_bytes_of(stored))
    return xxhash.xxh3_64_intdigest(stored.fingerprint() if isinstance(stored, VideoFrame) else stored)


def checksums(column: Column) -> np.ndarray:
    """The `checksum` of each of its cells, without making cells of an array."""
    if not isinstance(column.items, np.ndarray):
        return np.array(list(map(checksum, column.items)), np.uint64)
    data, size = _bytes_of(column.items), column.items[:1].nbytes
    values = (data[row * size : (row + 1) * size] for row in range(len(column.items)))
    return np.array(list(map(xxhash.xxh3_64_intdigest, values)), np.uint64)


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
