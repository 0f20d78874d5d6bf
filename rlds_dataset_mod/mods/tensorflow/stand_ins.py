"""What goes through a `mod_dataset` in the place of values that it only passes along."""

from __future__ import annotations

import dataclasses
import math
import pickle
from collections.abc import Iterable, Sequence

import numpy as np

from rlds_dataset_mod.episodes.assignment import in_format_of
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.episodes.leaf import STRING, Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError

_NUMBER_BYTES = 8


def with_scalars(schema: Schema, keys: Iterable[str]) -> Schema:
    """`schema` with one string in the place of each value of `keys`."""
    scalars = (Leaf(schema.leaves[key].path, schema.leaves[key].levels, dtype=STRING) for key in keys)
    return schema.with_nodes([*schema.nodes.values(), *scalars])


def can_hold_a_number(leaf: Leaf) -> bool:
    size = math.prod(side or 0 for side in leaf.shape) * leaf.dtype.itemsize
    return leaf.is_blob and leaf.dtype.kind in "iuf" and size >= _NUMBER_BYTES


class Numbers:
    """Numbers the values of one episode. A column is read only if its values come back rearranged."""

    def __init__(self, episode: Episode, keys: Iterable[str]) -> None:
        self._episode = episode
        self._ranges: dict[str, range] = {}
        self._cells: dict[str, Sequence[Cell]] = {}
        start = 0
        for leaf in (episode.schema.leaves[key] for key in sorted(keys)):
            count = episode.num_steps if leaf.per_step else len(episode.column(leaf))
            self._ranges[leaf.key] = range(start, start + count)
            start += count

    def as_text(self, leaf: Leaf) -> np.ndarray:
        return np.array([b"%d" % number for number in self._ranges[leaf.key]], object)

    def as_values(self, leaf: Leaf) -> np.ndarray:
        """Arrays of the true shape and dtype, blank but for the number in their first bytes."""
        numbers = np.array(self._ranges[leaf.key], np.int64)
        values = np.zeros((len(numbers), math.prod(filter(None, leaf.shape))), leaf.dtype)
        values.view(np.uint8)[:, :_NUMBER_BYTES] = numbers[:, None].view(np.uint8)
        return values.reshape(len(numbers), *filter(None, leaf.shape))

    def are_unchanged(self, leaf: Leaf, texts: Sequence[bytes]) -> bool:
        is_same_feature = self._episode.schema.leaves.get(leaf.key) == leaf and leaf.key in self._ranges
        return is_same_feature and list(map(int, texts)) == list(self._ranges[leaf.key])

    def step(self, text: bytes) -> int | None:
        """The position in the episode of the step that this number's value belongs to."""
        key, numbers = self._range_of(int(text))
        return int(text) - numbers.start if self._episode.schema.leaves[key].per_step else None

    def _range_of(self, number: int) -> tuple[str, range]:
        return next(item for item in self._ranges.items() if number in item[1])

    def cell_of_value(self, value: np.ndarray) -> Cell:
        return self.cell(int(np.frombuffer(value.reshape(-1)[:_NUMBER_BYTES].tobytes(), np.int64, 1)[0]))

    def cell(self, text: bytes | int) -> Cell:
        number = int(text)
        key, numbers = self._range_of(number)
        if key not in self._cells:
            self._cells[key] = self._episode.column(self._episode.schema.leaves[key]).cells()
        if len(self._cells[key]) != len(numbers):
            raise DataError(f"{key} has {len(self._cells[key])} steps, but other keys have {len(numbers)}")
        return self._cells[key][number - numbers.start]


def packed(episode: Episode, leaf: Leaf) -> np.ndarray:
    """Each stored value as a string. In a stream, nothing says when a number could be forgotten."""
    cells = (_on_its_own(cell, leaf) for cell in episode.column(leaf).cells())
    return np.array([pickle.dumps((cell, episode.identity)) for cell in cells], object)


def unpacked(text: bytes) -> tuple[Cell, Identity]:
    """The value, and the episode that it came from."""
    return pickle.loads(text)


def _on_its_own(cell: Cell, leaf: Leaf) -> Cell:
    """`cell` without its pending edits or its video, which cannot be packed."""
    header = cell.header() if cell.is_encoded and cell.edits else None
    is_unchanged = all(header and edit.leaves_unchanged(header.height, header.width) for edit in cell.edits)
    if is_unchanged and isinstance(cell.stored, bytes | bytearray | memoryview):
        return dataclasses.replace(cell, stored=bytes(cell.stored), edits=())
    if not cell.edits:
        return Cell(cell.value(), cell.leaf, cell.step)
    return Cell(cell.value(), in_format_of(cell, leaf) if leaf.kind == "image" else leaf, cell.step)
