"""All of one feature's values in one episode."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.cell_map import map_cells
from rlds_dataset_mod.episodes.leaf import BFLOAT16, STRING, Leaf, dtype_name, fits_shape

_ALIGNMENT = 64


class FeatureMismatch(ValueError):
    """A new value is not what its feature declares."""


@dataclass(frozen=True)
class Column:
    """The innermost values in order: as one array when they are stored as one list, else as lazy cells.

    Inside nested sequences, `row_lengths` says how they are grouped, from the outermost level inwards.
    """

    leaf: Leaf
    items: np.ndarray | Sequence[Cell]
    row_lengths: tuple[np.ndarray, ...] = ()

    def __len__(self) -> int:
        """The length of the outermost sequence: for a step feature, the number of steps."""
        return len(self.row_lengths[0] if self.row_lengths else self.items)

    def cells(self) -> Sequence[Cell]:
        if not isinstance(self.items, np.ndarray):
            return self.items
        steps = step_numbers(self.leaf, len(self.items), self.row_lengths)
        return [Cell(self.items[position, ...], self.leaf, step) for position, step in enumerate(steps)]

    def edited(self, edit: Edit, leaf: Leaf) -> Column:
        return Column(leaf, [cell.edited(edit) for cell in self.cells()], self.row_lengths)

    def take(self, rows: np.ndarray) -> Column:
        """These rows of the outermost sequence. Decodes nothing."""
        row_lengths = []
        for lengths in self.row_lengths:
            kept = lengths[rows]
            row_lengths.append(kept)
            shifts = (np.cumsum(lengths) - lengths)[rows] - (np.cumsum(kept) - kept)
            rows = np.arange(kept.sum()) + np.repeat(shifts, kept)
        items = self.items[rows] if isinstance(self.items, np.ndarray) else [self.items[row] for row in rows]
        return Column(self.leaf, items, tuple(row_lengths))

    def flat_values(self) -> np.ndarray | list[np.ndarray]:
        """The decoded innermost values: one array, or a list if their shapes differ."""
        if isinstance(self.items, np.ndarray):
            return self.items
        if not self.items:
            return np.empty((0, *(side or 0 for side in self.leaf.shape)), self.leaf.dtype)
        # Filled in place: np.stack would hold every frame twice.
        values = map_cells(Cell.value, self.items)
        first = next(values)
        stacked = _aligned_empty((len(self.items), *first.shape), first.dtype)
        stacked[0, ...] = first
        for position, value in enumerate(values, 1):
            if value.shape != first.shape:
                return [*stacked[:position], value, *values]
            stacked[position, ...] = value
        return stacked

    def values(self) -> Any:
        """The decoded values with one leading axis for each sequence; ragged levels are lists."""
        values: Any = self.flat_values()
        if values is self.items:
            values = np.array(values)  # The caller may write to it.
        for lengths in reversed(self.row_lengths):
            values = [
                values[end - length : end] for end, length in zip(lengths.cumsum(), lengths, strict=True)
            ]
        return values if self.leaf.levels else values[0]


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """TensorFlow uses an array as it is if it starts on a 64-byte boundary, and copies it otherwise."""
    if dtype.hasobject:
        return np.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def step_numbers(leaf: Leaf, count: int, row_lengths: tuple[np.ndarray, ...]) -> Sequence[int | None]:
    """The step that each of `count` innermost values belongs to."""
    if not leaf.per_step:
        return [None] * count
    steps = np.arange(len(row_lengths[0]) if row_lengths else count)
    for lengths in row_lengths:
        steps = steps.repeat(lengths)
    return steps.tolist()


def column_from_values(leaf: Leaf, values: Any) -> Column:
    """The inverse of Column.values, which checks every value as TFDS's encode_example would."""
    if leaf.kind == "opaque":
        raise FeatureMismatch(f"{leaf.key} is a {leaf.describe()}, which mods cannot write")
    if len(leaf.levels) == 1 and _is_whole_column(leaf, values):
        return Column(leaf, values)
    items, row_lengths = [values], []
    for level in leaf.levels:
        if not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in items):
            raise FeatureMismatch(f"{leaf.key} must be a sequence of {leaf.describe()}")
        lengths = np.array([len(row) for row in items], np.int64)
        if level.length is not None and (lengths != level.length).any():
            raise FeatureMismatch(f"{leaf.key} must be a sequence of {level.length} values")
        row_lengths.append(lengths)
        items = [item for row in items for item in row]
    steps = step_numbers(leaf, len(items), tuple(row_lengths[1:]))
    cells = [_cell(item, leaf, step) for item, step in zip(items, steps, strict=True)]
    return Column(leaf, cells, tuple(row_lengths[1:]))


def _cell(item: object, leaf: Leaf, step: int | None) -> Cell:
    if isinstance(item, Cell):
        return item
    return Cell(item if leaf.kind == "image" and isinstance(item, bytes) else conform(item, leaf), leaf, step)


def _is_whole_column(leaf: Leaf, values: object) -> bool:
    return (
        isinstance(values, np.ndarray)
        and values.dtype == leaf.dtype
        and fits_shape(values.shape, (leaf.levels[0].length, *leaf.shape))
        and (leaf.dtype != STRING or all(type(item) is bytes for item in values.flat))
    )


def conform(value: object, leaf: Leaf) -> np.ndarray:
    """`value` as an array that fits `leaf`. Python numbers are cast; an array must have the dtype already."""
    if isinstance(value, str) and leaf.labels is not None and value in leaf.label_names:
        value = leaf.label_names.index(value)
    try:
        array = _as_text(value) if leaf.dtype == STRING else np.asarray(value)
    except ValueError as error:
        raise FeatureMismatch(f"{leaf.key} is declared {leaf.describe()}, but {error}") from None
    if array.dtype != leaf.dtype and not isinstance(value, np.ndarray) and array.dtype.kind in "biuf":
        cast = array.astype(leaf.dtype)
        if leaf.dtype.kind == "f" or np.array_equal(cast, array):
            array = cast
    elif leaf.dtype == BFLOAT16 and array.dtype.name == "bfloat16":
        array = array.view(leaf.dtype)
    if array.dtype != leaf.dtype or not fits_shape(array.shape, leaf.shape):
        raise FeatureMismatch(
            f"{leaf.key} is declared {leaf.describe()}, "
            f"but the value is {array.shape}, {dtype_name(array.dtype)}"
        )
    return array


def _as_text(value: object) -> np.ndarray:
    # An object array, because NumPy's own bytes type drops trailing NULs.
    array = np.array(value, dtype=object)
    for position, item in np.ndenumerate(array):
        if not isinstance(item, str | bytes):
            raise ValueError(f"the value is {type(item).__name__}")
        array[position] = item.encode() if isinstance(item, str) else bytes(item)
    return array
