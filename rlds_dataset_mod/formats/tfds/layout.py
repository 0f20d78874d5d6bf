"""How TFDS lays a column out in the keys of a tf.Example."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.cell_map import map_different_cells
from rlds_dataset_mod.episodes.column import Column, step_numbers
from rlds_dataset_mod.episodes.leaf import STRING, Leaf, Shape
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.records import example
from rlds_dataset_mod.records.framing import Buffer

_ABSENT = memoryview(b"")


def stored_keys(leaf: Leaf, present: Iterable[str]) -> list[str]:
    """The keys among `present` that hold `leaf`."""
    if leaf.kind == "opaque":
        return [key for key in present if key == leaf.key or key.startswith(f"{leaf.key}/")]
    keys = [key for part in _parts(leaf) for key in (_values_key(leaf, part), *_length_keys(leaf, part))]
    return [key for key in keys if key in present]


def read_column(leaf: Leaf, features: Mapping[str, memoryview]) -> Column:
    if leaf.kind == "opaque":
        raise RldsModError(f"{leaf.key} is a {leaf.describe()}, which mods cannot read")
    try:
        return _read_column(leaf, features)
    except DataError as error:
        raise DataError(f"key {leaf.key}: {error}") from None


def _read_column(leaf: Leaf, features: Mapping[str, memoryview]) -> Column:
    part, *shape_part = _parts(leaf)
    feature = features.get(_values_key(leaf, part), _ABSENT)
    if feature is _ABSENT and not leaf.levels:
        if not leaf.is_optional:
            raise DataError("it is declared but not in the record")
        return Column(leaf, _default(leaf))
    row_lengths = tuple(example.decode_ints(features.get(key, _ABSENT)) for key in _length_keys(leaf, part))
    items = example.decode_bytes(feature) if leaf.is_blob else _read_list(leaf, feature)
    for outer, inner in zip(row_lengths, [*row_lengths[1:], items], strict=False):
        if outer.min(initial=0) < 0 or outer.max(initial=0) > len(inner) or outer.sum() != len(inner):
            raise DataError("its row lengths do not match its values")
    if not leaf.levels and len(items) != 1:
        raise DataError(f"it holds {len(items)} values where one is declared")
    if isinstance(items, np.ndarray):
        return Column(leaf, items, row_lengths)
    shapes: list[Shape | None] = [None] * len(items)
    if shape_part:
        sides = example.decode_ints(features.get(_values_key(leaf, shape_part[0]), _ABSENT))
        if len(sides) != len(items) * len(leaf.shape):
            raise DataError("its stored shapes do not match its values")
        shapes = [tuple(shape) for shape in sides.reshape(-1, len(leaf.shape)).tolist()]
    steps = step_numbers(leaf, len(items), row_lengths)
    cells = [Cell(item, leaf, step, shape) for item, step, shape in zip(items, steps, shapes, strict=True)]
    return Column(leaf, cells, row_lengths)


def _read_list(leaf: Leaf, feature: memoryview) -> np.ndarray:
    if leaf.dtype == STRING:
        flat = np.array([bytes(item) for item in example.decode_bytes(feature)], dtype=object)
    else:
        decode = example.decode_floats if leaf.dtype.kind == "f" else example.decode_ints
        flat = decode(feature).astype(leaf.dtype, copy=False)
    if leaf.levels and not flat.size:
        return flat.reshape(0, *(side or 0 for side in leaf.shape))
    try:
        return flat.reshape(-1 if leaf.levels else 1, *(-1 if side is None else side for side in leaf.shape))
    except ValueError:
        raise DataError(
            f"its {flat.size:,} numbers do not divide into values of shape {leaf.shape}"
        ) from None


def _default(leaf: Leaf) -> np.ndarray:
    """What TFDS gives for an optional value that is absent."""
    kind = leaf.dtype.kind
    lowest = np.finfo(leaf.dtype).min if kind == "f" else np.iinfo(leaf.dtype).min if kind in "iu" else False
    return np.full((1, *(side or 0 for side in leaf.shape)), b"" if kind == "O" else lowest, leaf.dtype)


def write_column(column: Column, leaf: Leaf) -> dict[str, list[Buffer]]:
    """The Features that store `column` as `leaf`, by key."""
    part, *shape_part = _parts(leaf)
    if leaf.is_blob:
        encoded = map_different_cells(lambda cell: cell.encode(leaf), column.cells())
        features = {_values_key(leaf, part): example.encode_bytes(blob for blob, _ in encoded)}
        if shape_part:
            shapes = np.array([shape for _, shape in encoded], np.int64)
            features[_values_key(leaf, shape_part[0])] = example.encode_ints(shapes)
    else:
        values = np.asarray(column.flat_values())
        if leaf.dtype == STRING:
            features = {_values_key(leaf, part): example.encode_bytes(values.flat)}
        else:
            encode = example.encode_floats if leaf.dtype.kind == "f" else example.encode_ints
            features = {_values_key(leaf, part): encode(values)}
    for part in _parts(leaf):
        features.update(
            zip(_length_keys(leaf, part), map(example.encode_ints, column.row_lengths), strict=True)
        )
    return features


def _parts(leaf: Leaf) -> list[str]:
    return [f"{leaf.key}/value", f"{leaf.key}/shape"] if leaf.stores_shape else [leaf.key]


def _values_key(leaf: Leaf, part: str) -> str:
    return f"{part}/ragged_flat_values" if len(leaf.levels) > 1 else part


def _length_keys(leaf: Leaf, part: str) -> list[str]:
    return [f"{part}/ragged_row_lengths_{level}" for level in range(len(leaf.levels) - 1)]
