"""Finds an episode's rows in a parquet file."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.arrays import from_column
from rlds_dataset_mod.formats.lerobot.stored_file import OpenFile, StoredFile


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    ranges: np.ndarray  # The least and the greatest episode that each row group may hold.


class _RowGroup(NamedTuple):
    table: pa.Table
    episodes: np.ndarray


class EpisodeTable:
    """Goes by the column `index_key` and not by position, and holds one row group at a time.

    `only` names the other columns to read. With `is_random`, a row group is kept for the next EpisodeTable.
    """

    def __init__(
        self, file: StoredFile, index_key: str, only: tuple[str, ...] | None = None, is_random: bool = False
    ) -> None:
        self.file, self._stored, self._index_key = OpenFile(file), file, index_key
        self._columns = None if only is None else [index_key, *only]
        self._is_random = is_random and only is None
        self._parquet: pq.ParquetFile | None = None
        self._last: tuple[int, _RowGroup] | None = None

    def close(self) -> None:
        self._parquet = self._last = None
        self.file.close()

    def rows(self, episode: int, count: int) -> pa.Table:
        footer, pieces = _footer(self._stored, self._index_key), []
        for group in np.flatnonzero((footer.ranges[:, 0] <= episode) & (episode <= footer.ranges[:, 1])):
            least, most = footer.ranges[group]
            if self._is_random and least < most:
                table, episodes = _shared_row_group(self._stored, self._index_key, int(group))
            else:
                table, episodes = self._row_group(footer, int(group))
            found = np.flatnonzero(episodes == episode)
            if len(found):
                is_run = found[-1] - found[0] + 1 == len(found)
                pieces.append(table.slice(found[0], len(found)) if is_run else table.take(found))
        if (total := sum(map(len, pieces))) != count:
            raise DataError(
                f"{self.file.location}: it holds {total} rows of episode_index {episode}, "
                f"where {count} are listed"
            )
        return pa.concat_tables(pieces)

    def _row_group(self, footer: _Footer, group: int) -> _RowGroup:
        if self._last is None or self._last[0] != group:
            self._last = None
            with self.file.parsing():
                self._parquet = self._parquet or pq.ParquetFile(self.file, metadata=footer.metadata)
                table = self._parquet.read_row_group(group, self._columns, use_threads=False)
                episodes = read_values(table, self._index_key, np.dtype(np.int64))
            if len(episodes):
                footer.ranges[group] = episodes.min(), episodes.max()
            self._last = group, _RowGroup(table, episodes)
        return self._last[1]


@functools.lru_cache(maxsize=4)
def _footer(file: StoredFile, index_key: str) -> _Footer:
    """Cached, since it grows with the episodes in the file, and a shuffle opens the file for each."""
    with OpenFile(file) as stream, stream.parsing():
        parquet = pq.ParquetFile(stream)
        if index_key not in parquet.schema_arrow.names:
            raise DataError(f"it has no column {index_key}")
        metadata = parquet.metadata
        ranges = np.tile([-math.inf, math.inf], (metadata.num_row_groups, 1))
        if metadata.num_row_groups > 1:
            # Not from `metadata.schema`, which makes a cycle that keeps the footer in memory.
            paths = [metadata.row_group(0).column(n).path_in_schema for n in range(metadata.num_columns)]
            for group in range(metadata.num_row_groups) if index_key in paths else ():
                bounds = metadata.row_group(group).column(paths.index(index_key)).statistics
                if bounds and bounds.has_min_max and isinstance(bounds.min, int):
                    ranges[group] = bounds.min, bounds.max
        return _Footer(metadata, ranges)


@functools.lru_cache(maxsize=2)
def _shared_row_group(file: StoredFile, index_key: str, group: int) -> _RowGroup:
    with closing(EpisodeTable(file, index_key)) as table:
        return table._row_group(_footer(file, index_key), group)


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


def column_names(file: StoredFile) -> list[str]:
    with OpenFile(file) as stream, stream.parsing():
        return list(pq.ParquetFile(stream).schema_arrow.names)


def read_table(file: StoredFile, without: Collection[str] = (), only: Collection[str] = ()) -> pa.Table:
    """A whole file, less the columns whose names begin with one of `without`, or `only` some columns."""
    with OpenFile(file) as stream, stream.parsing():
        parquet = pq.ParquetFile(stream)
        names = [name for name in only or parquet.schema_arrow.names if not name.startswith(tuple(without))]
        return parquet.read(names, use_threads=False)
