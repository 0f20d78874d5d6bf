"""A numeric step feature, such as the action, as a matrix with one row for each step."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16, Leaf, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError

# Indexes, or a slice as text, such as ":6".
Dims = Sequence[int] | str

_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?")
_SLICED_KEY = re.compile(r"(.+)\[([-\d:\s]+)\]")


class Elements(NamedTuple):
    """Some elements of a feature, by their indexes in its flattened value."""

    leaf: Leaf
    indexes: list[int]

    def read(self, episode: Episode) -> np.ndarray:
        return read_matrix(episode, self.leaf)[:, self.indexes]


def holds_numbers(leaf: Leaf) -> bool:
    return leaf.kind == "tensor" and not leaf.is_optional and (leaf.is_numeric or is_float(leaf.dtype))


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_vector(leaf: Leaf) -> bool:
    return leaf.per_step and len(leaf.levels) == 1 and all(leaf.shape) and holds_numbers(leaf)


def width(leaf: Leaf) -> int:
    return math.prod(side or 0 for side in leaf.shape)


def require_vector(leaf: Leaf, of_floats: bool = False) -> Leaf:
    if not is_vector(leaf):
        raise RldsModError(f"{leaf.key} is {leaf.describe()}, not a fixed number of numbers for each step.")
    if of_floats and not is_float(leaf.dtype):
        raise RldsModError(
            f"{leaf.key} is {leaf.describe()}, which cannot hold the result; "
            f'put cast_features(keys="{leaf.key}", dtype="float32") first.'
        )
    return leaf


def find_vector(schema: Schema, key: str, of_floats: bool = False) -> Leaf:
    if len(found := schema.find(key)) > 1:
        raise RldsModError(
            f"{key!r} names several features: {', '.join(leaf.key for leaf in found)}. "
            "Name one, or join them first with concat_features."
        )
    return require_vector(schema.leaf(key), of_floats)


def find_elements(schema: Schema, text: str) -> Elements:
    """`text` is a key, which may end in an index or a slice, as in "state[:6]"."""
    if sliced := _SLICED_KEY.fullmatch(text):
        leaf = find_vector(schema, sliced[1])
        return Elements(leaf, indexes_in(sliced[2], width(leaf), leaf.key))
    leaf = find_vector(schema, text)
    return Elements(leaf, list(range(width(leaf))))


def indexes_in(dims: Dims, count: int, name: str) -> list[int]:
    """Unlike NumPy, it refuses a slice that reaches past the end: that is meant for another dataset."""
    chosen: list[int]
    if isinstance(dims, str) and (match := _SLICE.fullmatch(dims.replace(" ", ""))):
        start, stop, step = (int(number) if number else None for number in match.groups())
        fits = all(abs(bound or 0) <= count for bound in (start, stop))
        chosen = list(range(count)[start:stop:step])
    elif isinstance(dims, str) and not re.fullmatch(r"\s*-?\d+\s*", dims):
        raise RldsModError(f'{dims!r} is neither an index nor a slice such as ":6".')
    else:
        given = [int(dims)] if isinstance(dims, str) else list(dims)
        fits = all(-count <= index < count for index in given)
        chosen = [index % count for index in given]
    if not fits or not chosen:
        raise RldsModError(f"{dims!r} does not fit {name}, whose indexes are 0 to {count - 1}.")
    if len(set(chosen)) < len(chosen):
        raise RldsModError(f"{dims!r} names an element of {name} twice.")
    return chosen


def read_matrix(episode: Episode, leaf: Leaf) -> np.ndarray:
    """A copy, in the feature's dtype; bfloat16 comes as float32."""
    values = np.asarray(episode.column(leaf).flat_values())
    if len(values) != episode.num_steps:
        raise DataError(f"{leaf.key} has {len(values)} steps, but the episode has {episode.num_steps}")
    return np.array(as_numbers(values).reshape(len(values), width(leaf)))


def dimensions(leaves: Sequence[Leaf]) -> list[tuple[Leaf, int]]:
    """For each column of `joined`, its feature and its position in that."""
    return [(leaf, position) for leaf in leaves for position in range(width(leaf))]


def joined(episode: Episode, leaves: Sequence[Leaf]) -> np.ndarray:
    """The vectors side by side, with a row for each step."""
    parts = [read_matrix(episode, leaf) for leaf in leaves]
    return np.hstack(parts, dtype=np.float64) if parts else np.empty((episode.num_steps, 0))


def write_matrix(episode: Episode, leaf: Leaf, matrix: np.ndarray) -> None:
    values = cast(matrix, leaf).reshape(len(matrix), *(side or 0 for side in leaf.shape))
    episode.put(leaf, Column(leaf, values))


def as_numbers(values: np.ndarray) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    if values.dtype != BFLOAT16:
        return values
    return np.asarray(values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def cast(values: np.ndarray, leaf: Leaf) -> np.ndarray:
    """`values` in the dtype of `leaf`. Floats are rounded to floats; any other change is refused."""
    if values.dtype == leaf.dtype:
        return values
    numbers = as_numbers(values)
    with np.errstate(over="ignore", invalid="ignore"):
        result = _as_bfloat16(numbers) if leaf.dtype == BFLOAT16 else numbers.astype(leaf.dtype)
    if is_float(leaf.dtype):
        changed = np.isfinite(numbers) & ~np.isfinite(as_numbers(result))
    else:
        # Python compares whole numbers with floats exactly, where NumPy would round both to float64.
        changed = numbers.astype(object) != result.astype(object)
    if np.any(changed):
        raise RldsModError(f"{leaf.key} cannot hold {numbers[changed][0]} as {dtype_name(leaf.dtype)}.")
    return result


def _as_bfloat16(numbers: np.ndarray) -> np.ndarray:
    bits = numbers.astype(np.float32).view(np.uint32).astype(np.int64)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(numbers), 0x7FC0, nearest_even).astype(np.uint16).view(BFLOAT16)


def encoding_for(dtype: np.dtype, sources: Sequence[Leaf]) -> str:
    """TFDS stores a plain list of floats as float32, so finer values need an encoding to survive."""
    is_fine = any(
        leaf.dtype.itemsize >= 4 if leaf.dtype.kind in "iu" else leaf.dtype == np.float64 and leaf.is_blob
        for leaf in sources
    )
    return "bytes" if dtype == BFLOAT16 or (dtype == np.float64 and is_fine) else "none"
