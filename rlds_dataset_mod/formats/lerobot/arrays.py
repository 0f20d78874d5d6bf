"""NumPy arrays to Arrow columns and back."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rlds_dataset_mod.episodes.leaf import STRING, dtype_name
from rlds_dataset_mod.errors import DataError

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def column_type(dtype: np.dtype, shape: Sequence[int]) -> pa.DataType:
    """As lerobot stores numbers: one plainly, a vector with a fixed size, and a matrix as nested lists."""
    kind = pa.from_numpy_dtype(dtype)
    if len(shape) == 1:
        return kind if shape[0] == 1 else pa.list_(kind, shape[0])
    for _ in shape:
        kind = pa.list_(kind)
    return kind


def to_column(values: np.ndarray) -> pa.Array:
    """A row for each item of the first axis, of the type that `column_type` gives."""
    if values.ndim != 2:
        return to_lists(values)
    flat = pa.array(values.reshape(-1))
    return flat if values.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def to_lists(values: np.ndarray) -> pa.Array:
    column = pa.array(values.reshape(-1))
    for side in values.shape[:0:-1]:
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, side, dtype=np.int32), column)
    return column


def from_column(column: pa.Array | pa.ChunkedArray, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """An array of `shape` for each row, whichever kinds of list hold it. Text comes as bytes."""
    rows = len(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    sides: list[int] = []
    while not column.null_count and isinstance(
        column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray
    ):
        if isinstance(column, pa.FixedSizeListArray):
            lengths = {column.type.list_size}
        else:
            lengths = set(np.diff(column.offsets.to_numpy()).tolist())
        if len(lengths) > 1:
            raise DataError(f"its lists have from {min(lengths)} to {max(lengths)} values")
        sides += lengths
        column = column.flatten()
    if column.null_count:
        raise DataError("it has empty cells")
    if rows and (math.prod(sides) != math.prod(shape) or (len(sides) > 1 and _long(sides) != _long(shape))):
        raise DataError(f"its values have the shape {sides}, where {list(shape)} is declared")
    return _converted(column, dtype).reshape(rows, *shape)


def _long(sides: Sequence[int]) -> list[int]:
    return [side for side in sides if side != 1]


def _converted(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    stored = column.to_numpy(zero_copy_only=False)
    if dtype == STRING:
        if all(isinstance(item, str | bytes) for item in stored):
            return np.array([item.encode() if isinstance(item, str) else item for item in stored], object)
    elif stored.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            values = stored.astype(dtype, copy=False)
        if values is stored:
            return values
        if dtype.kind == "f" and (too_large := stored[np.isinf(values) & np.isfinite(stored)]).size:
            raise DataError(f"it holds {too_large[0]:g}, which the declared {dtype_name(dtype)} cannot")
        if dtype.kind == "f" or np.array_equal(values, stored):
            return values
    raise DataError(f"it holds values of type {column.type}, where {dtype_name(dtype)} is declared")
