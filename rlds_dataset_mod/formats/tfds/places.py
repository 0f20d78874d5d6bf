"""In a TFRecord shard, each frame or large tensor of a step is one range of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.places import ColumnPlace, Places, PlaceTable
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.records import example
from rlds_dataset_mod.records.framing import HEADER, Buffer

_LONGER_VARINTS = 128 ** np.arange(1, 5)  # From each of these on, a number takes one more byte.


class RecordPlaces(Places):
    def locate(self, stored: StoredEpisode, column: Column) -> PlaceTable | None:
        leaf = column.leaf
        if isinstance(column.items, np.ndarray):
            ranges = _ranges_of_numbers(stored.content, leaf, len(column.items))
        else:
            ranges = _ranges_of_blobs(column.items)
        if ranges is None:
            return None
        # The values are views of the record, so their addresses tell where in it they lie.
        ranges[:, 0] -= _address(stored.content)
        if (ranges[:, 0] < 0).any() or (ranges.sum(1) > len(stored.content)).any():
            return None
        ranges[:, 0] += stored.offset + HEADER.size
        if leaf.stores_shape:
            return {"ranges": ranges, "shapes": np.array([cell.shape for cell in column.cells()], np.int64)}
        return {"ranges": ranges}

    def reader(self, place: ColumnPlace) -> Callable[[int], Cell]:
        if place.table is None:
            return super().reader(place)
        leaf, ranges, shapes = place.leaf, place.table["ranges"], place.table.get("shapes")

        def read(position: int) -> Cell:
            data = self.shard.location.read_range(self.shard.size or 0, *ranges[position].tolist())
            shape = None if shapes is None else tuple(shapes[position].tolist())
            return Cell(data if leaf.is_blob else _numbers(data, leaf), leaf, position, shape)

        return read


def _ranges_of_blobs(cells: Sequence[Cell]) -> np.ndarray:
    """The address and size of each. Asking for an address is slow, so they are worked out where possible."""
    blobs = cast("list[Buffer]", [cell.stored for cell in cells])
    sizes = np.array(list(map(len, blobs)), np.int64)
    # At least a tag and a length stand before each. If the last is where that predicts, so are all.
    ends = np.cumsum(2 + _LONGER_VARINTS.searchsorted(sizes, "right") + sizes)
    addresses = ends - sizes
    if blobs:
        addresses += _address(blobs[0]) - addresses[0]
        if addresses[-1] != _address(blobs[-1]):
            addresses[:] = list(map(_address, blobs))
    return np.stack([addresses, sizes], axis=1)


def _address(data: Buffer) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


def _ranges_of_numbers(record: Buffer, leaf: Leaf, count: int) -> np.ndarray | None:
    """The address and size of each value of a tensor that is stored as a list of floats or of varints."""
    feature = example.split_example(record).get(leaf.key)
    kind = example.FLOAT_LIST if leaf.dtype.kind == "f" else example.INT64_LIST
    lists = [] if feature is None else example.find_fields(feature, kind)
    chunks = [chunk for values in lists for chunk in example.find_fields(values, 1)]
    if len(chunks) != 1 or None in leaf.shape:
        return None
    octets, numbers = np.frombuffer(chunks[0], np.uint8), math.prod(filter(None, leaf.shape))
    if leaf.dtype.kind == "f":
        ends = np.arange(1, count + 1) * numbers * 4
    else:
        ends = np.flatnonzero(octets < 0x80)[numbers - 1 :: numbers] + 1
    sizes = np.diff(ends, prepend=0)
    return np.stack([ends - sizes + octets.ctypes.data, sizes], axis=1).astype(np.int64)


def _numbers(data: bytes, leaf: Leaf) -> np.ndarray:
    try:
        flat = np.frombuffer(data, "<f4") if leaf.dtype.kind == "f" else example.unpack_ints(data)
        return flat.astype(leaf.dtype, copy=False).reshape(tuple(filter(None, leaf.shape)))
    except ValueError:
        raise DataError(f"its bytes are not a {leaf.shape} array") from None
