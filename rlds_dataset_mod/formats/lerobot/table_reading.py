"""Finds an episode's rows in a parquet file."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.arrays import from_column
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile, StoredFile


class EpisodeTable:
    """Goes by the column `index_key` and not by position, and holds one row group at a time."""

    def __init__(self, file: StoredFile, index_key: str) -> None:
        self.file, self._index_key = OpenFile(file), index_key
        self._parquet: pq.ParquetFile | None = None
        self._last: tuple[int, pa.Table, np.ndarray] | None = None

    def close(self) -> None:
        self.file.close()

    def rows(self, episode: int, count: int) -> pa.Table:
        with self.file.parsing():
            if self._parquet is None:
                self._open()
            pieces = []
            for group in np.flatnonzero((self._ranges[:, 0] <= episode) & (episode <= self._ranges[:, 1])):
                table, indexes = self._row_group(int(group))
                found = np.flatnonzero(indexes == episode)
                if len(found):
                    is_run = found[-1] - found[0] + 1 == len(found)
                    pieces.append(table.slice(found[0], len(found)) if is_run else table.take(found))
            if (total := sum(map(len, pieces))) != count:
                raise DataError(f"it holds {total} rows of episode_index {episode}, where {count} are listed")
            return pa.concat_tables(pieces)

    def _open(self) -> None:
        parquet = pq.ParquetFile(self.file)
        paths = [column.path for column in map(parquet.schema.column, range(len(parquet.schema)))]
        if self._index_key not in parquet.schema_arrow.names:
            raise DataError(f"it has no column {self._index_key}")
        self._ranges = np.tile([-math.inf, math.inf], (parquet.num_row_groups, 1))
        if self._index_key in paths and parquet.num_row_groups > 1:
            position, metadata = paths.index(self._index_key), parquet.metadata
            for group in range(parquet.num_row_groups):
                bounds = metadata.row_group(group).column(position).statistics
                if bounds and bounds.has_min_max and isinstance(bounds.min, int):
                    self._ranges[group] = bounds.min, bounds.max
        self._parquet = parquet

    def _row_group(self, group: int) -> tuple[pa.Table, np.ndarray]:
        assert self._parquet is not None
        if self._last is None or self._last[0] != group:
            self._last = None
            table = self._parquet.read_row_group(group, use_threads=False)
            indexes = read_values(table, self._index_key, np.dtype(np.int64))
            if len(indexes):
                self._ranges[group] = indexes.min(), indexes.max()
            self._last = group, table, indexes
        return self._last[1:]


def read_values(table: pa.Table, key: str, dtype: np.dtype, shape: tuple[int, ...] = ()) -> np.ndarray:
    """The values of a column. For images, those are their files' bytes."""
    if table.schema.get_field_index(key) < 0:
        raise DataError(f"column {key}: it is declared but not in the table")
    column = table[key]
    if pa.types.is_struct(column.type) and (position := column.type.get_field_index("bytes")) >= 0:
        column = column.flatten()[position]
    try:
        return from_column(column, dtype, shape)
    except DataError as error:
        raise DataError(f"column {key}: {error}") from None


def read_table(file: StoredFile, without: Collection[str] = ()) -> pa.Table:
    """A whole file, less the columns whose names begin with one of `without`."""
    with OpenFile(file) as stream, stream.parsing():
        parquet = pq.ParquetFile(stream)
        names = [name for name in parquet.schema_arrow.names if not name.startswith(tuple(without))]
        return parquet.read(names, use_threads=False)
