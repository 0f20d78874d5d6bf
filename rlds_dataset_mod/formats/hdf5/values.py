"""An HDF5 dataset as an entry of a Recording."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import EllipsisType

import h5py
import numpy as np

from rlds_dataset_mod.console import format_bytes, warn
from rlds_dataset_mod.episodes.leaf import STRING
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.hdf5.file import damage_reported
from rlds_dataset_mod.images.decode import MAX_VALUE_BYTES
from rlds_dataset_mod.storage import Location

MAX_STEPS = 10_000_000
_MAX_COLUMN_BYTES = 2 << 30  # A tf.Example holds no more.
_MAX_UNWRITTEN_BYTES = 16 << 20
_BLOCK_BYTES = 4 << 20
_NO_BLOCK: tuple[int, np.ndarray] = (-1, np.empty(0))


def can_hold(dataset: h5py.Dataset) -> bool:
    """False for compound and complex types, references, and datasets whose steps have no values."""
    if dataset.shape is None or 0 in dataset.shape[1:]:
        return False
    dtype = dataset.dtype
    if h5py.check_string_dtype(dtype):
        return True
    if (inner := h5py.check_vlen_dtype(dtype)) is not None:
        return dataset.ndim == 1 and inner.kind in "biuf"
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def as_texts(text: str, count: int = 1) -> np.ndarray:
    return np.array([text.encode(errors="surrogateescape")] * count, STRING)


def step_values(dataset: h5py.Dataset, file: Location, rows: range) -> Values:
    """Numbers stay in the file until they are used."""
    if not dataset.ndim:
        raise DataError(f"{dataset.name} is a single value, where one for each step is expected")
    if len(dataset) > MAX_STEPS:
        raise DataError(f"{dataset.name} claims {len(dataset):,} steps, past the limit of {MAX_STEPS:,}")
    _check_readable(dataset, file, _bytes(dataset, dataset.shape[1:]))
    if dataset.dtype.kind in "biuf":
        return Rows(dataset, rows)
    return _read_whole(dataset)[rows.start : rows.stop]


def single_value(dataset: h5py.Dataset, file: Location, first_row: int) -> list[np.ndarray]:
    _check_readable(dataset, file, _bytes(dataset, dataset.shape))
    values = np.asarray(_read_whole(dataset))
    return [values[first_row:] if values.ndim else values]


class Rows:
    """Rows of a numeric dataset, read whole as an array, or a block of steps at a time by index."""

    def __init__(self, dataset: h5py.Dataset, rows: range) -> None:
        self._dataset: Callable[[], h5py.Dataset] = lambda: dataset
        self._rows, self.shape, self.dtype = rows, (len(rows), *dataset.shape[1:]), _native(dataset.dtype)
        # Whole chunks, or each would be decompressed again for every step in it.
        chunk, step_bytes = (dataset.chunks or (1,))[0], _bytes(dataset, self.shape[1:])
        chunk = min(chunk, MAX_VALUE_BYTES // step_bytes)
        self._block_steps = chunk * max(_BLOCK_BYTES // (chunk * step_bytes), 1)
        self._block = _NO_BLOCK

    def release(self, reopen: Callable[[], h5py.Dataset]) -> None:
        """Lets go of the file. From now on, each read gets the dataset from `reopen`."""
        self._dataset = reopen

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, step: int) -> np.ndarray:
        (start, block), row = self._block, self._rows[step]
        if start != row - row % self._block_steps:
            start = row - row % self._block_steps
            block = np.asarray(read_rows(self._dataset(), slice(start, start + self._block_steps)))
            self._block = (start, block)
        if step == len(self) - 1:
            self._block = _NO_BLOCK
        return block[row - start, ...]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(_read_whole(self._dataset()))[self._rows.start : self._rows.stop]


Values = Rows | np.ndarray | list[np.ndarray]


def _native(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.name)


def _bytes(dataset: h5py.Dataset, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * dataset.dtype.itemsize


def _read_whole(dataset: h5py.Dataset) -> np.ndarray | list[np.ndarray]:
    if (size := _bytes(dataset, dataset.shape)) > _MAX_COLUMN_BYTES:
        raise DataError(f"{dataset.name} claims {format_bytes(size)}, past the limit of 2 GiB on one tensor")
    return read_rows(dataset, ...)


def read_rows(dataset: h5py.Dataset, rows: slice | EllipsisType) -> np.ndarray | list[np.ndarray]:
    """In the machine's byte order."""
    with damage_reported(dataset.name):
        values = dataset[rows]
    if h5py.check_string_dtype(dataset.dtype):
        return values.astype(STRING)
    if values.dtype == object:  # Vectors of several lengths, such as encoded frames.
        return [value.astype(_native(value.dtype), copy=False) for value in values]
    return values.astype(_native(values.dtype), copy=False)


def _check_readable(dataset: h5py.Dataset, file: Location, value_bytes: int) -> None:
    if value_bytes > MAX_VALUE_BYTES:
        raise DataError(
            f"{dataset.name} claims values of {format_bytes(value_bytes)}, past the limit of 512 MiB"
        )
    filters = dataset.id.get_create_plist()
    for position in range(filters.get_nfilters()):
        code, _, _, name = filters.get_filter(position)
        if not h5py.h5z.filter_avail(code):
            raise RldsModError(
                f"{file}: {dataset.name} is compressed with filter {code} ({name.decode(errors='replace')}), "
                "which h5py lacks. Install hdf5plugin and set HDF5_PLUGIN_PATH to hdf5plugin.PLUGIN_PATH."
            )
    size = _bytes(dataset, dataset.shape)
    if size and not dataset.is_virtual and not dataset.id.get_storage_size():
        if size > _MAX_UNWRITTEN_BYTES:
            raise DataError(f"{dataset.name} claims {format_bytes(size)}, but none of it was ever written")
        warn(f"{file}: {dataset.name} was never written, so all its values are {dataset.fillvalue}.")
