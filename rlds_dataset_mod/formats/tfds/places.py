"""In a TFRecord shard, each frame or large tensor of a step is one range of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.places import ColumnPlace, Places, PlaceTable
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.records import example
from rlds_dataset_mod.records.framing import HEADER, Buffer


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
        ranges[:, 0] -= np.frombuffer(stored.content, np.uint8).ctypes.data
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
    pieces = [np.frombuffer(cell.stored, np.uint8) for cell in cells]  # type: ignore[arg-type]
    addresses = [piece.__array_interface__["data"][0] for piece in pieces]
    return np.array([addresses, list(map(len, pieces))], np.int64).T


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
