"""Reads the episodes that share a data file and a video for each camera."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import STRING
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, listed
from rlds_dataset_mod.formats.lerobot.decoding import Stored, derived_column, feature_column
from rlds_dataset_mod.formats.lerobot.features import LeafSources
from rlds_dataset_mod.formats.lerobot.layout import POSITION_COLUMNS
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, read_tasks
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX, EXTRAS_LENGTH, extra_column, stored_form
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable, read_values
from rlds_dataset_mod.formats.lerobot.video_reading import Clip, VideoFile
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.storage import Location

_INTEGER, _REAL = np.dtype(np.int64), np.dtype(np.float64)


class DatasetFacts(NamedTuple):
    """What all shards of a dataset have in common."""

    sources: LeafSources
    fps: float
    tasks: StoredFile


class EpisodeContent(NamedTuple):
    entry: EpisodeEntry
    # By the leaf's key. A column's damage waits until it is read, so that a mod can drop the column.
    values: dict[str, Stored | DataError]


@dataclass(frozen=True)
class LeRobotShard(Shard):
    entries: list[EpisodeEntry] = field(compare=False, repr=False)
    extras: StoredFile | None = field(compare=False, repr=False)
    shared: DatasetFacts = field(compare=False, repr=False)

    def files(self) -> Mapping[Location, int | None]:
        return {file.location: file.size for file in files_of(self.entries[0], self.extras)}

    def unusable_because(self) -> str | None:
        causes = (file.failed_download() for file in files_of(self.entries[0], self.extras))
        return "\n".join(filter(None, causes)) or None

    def where(self, index: int) -> str:
        return f"{super().where(index)} (episode_index {self.entries[index - self.first_index].number})"

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        with ExitStack() as stack:
            first = self.entries[0]
            data = stack.enter_context(closing(EpisodeTable(first.data, "episode_index")))
            videos = [stack.enter_context(closing(VideoFile(v[0], self.shared.fps))) for v in first.videos]
            extras = self.extras and stack.enter_context(closing(EpisodeTable(self.extras, EXTRAS_INDEX)))
            for position in range(start, stop):
                yield self._read_one(position, data, videos, extras)

    def column_store(self, content: EpisodeContent) -> LazyColumns:
        sources, entry, values = self.shared.sources, content.entry, content.values
        makers: dict[str, Callable[..., Column]] = {
            feature.leaf.key: partial(feature_column, feature, sources.depth_scales.get(feature.key))
            for feature in sources.features
        }
        makers |= {leaf.key: partial(extra_column, leaf) for leaf in sources.extras}
        if sources.task:
            makers[sources.task.key] = partial(Column, sources.task)

        def load(key: str) -> Column:
            if isinstance(stored := values[key], DataError):
                raise stored
            return makers[key](stored)

        loaders = {key: partial(load, key) for key in makers}
        for leaf in sources.derived:
            loaders[leaf.key] = partial(derived_column, leaf, entry.number, entry.length)
        return LazyColumns(loaders, {key: sum(map(len, _pieces(stored))) for key, stored in values.items()})

    def _read_one(
        self, position: int, data: EpisodeTable, videos: list[VideoFile], extras: EpisodeTable | None
    ) -> StoredEpisode:
        entry, index = self.entries[position], self.first_index + position
        try:
            values = self._step_values(entry, data, videos)
            if extras:
                values |= self._extra_values(entry, extras)
        except DataError as damage:
            return StoredEpisode(self, index, damage=damage)
        checksum, size = xxhash.xxh3_64(str(entry.number).encode()), 0
        for stored in values.values():
            for piece in _pieces(stored):
                checksum.update(piece)
                size += len(piece)
        return StoredEpisode(self, index, EpisodeContent(entry, values), size, checksum.intdigest())

    def _step_values(
        self, entry: EpisodeEntry, data: EpisodeTable, videos: list[VideoFile]
    ) -> dict[str, Stored | DataError]:
        sources, table = self.shared.sources, data.rows(entry.number, entry.length)
        values: dict[str, Stored | DataError] = {}
        with data.file.parsing():
            times = self._times(table)
            if sources.task:
                values[sources.task.key] = self._tasks(table)
        clips = dict(zip(sources.cameras, zip(videos, entry.videos, strict=True), strict=True))
        for feature in sources.features:
            leaf = feature.leaf
            if feature.dtype == "video":
                video, (_, start, end) = clips[feature.key]
                values[leaf.key] = video.clip(feature.key, start + times, start, end)
                continue
            form = (STRING, ()) if feature.dtype == "image" else (leaf.dtype, leaf.shape)
            try:
                values[leaf.key] = read_values(table, feature.key, *form)  # type: ignore[arg-type]
            except DataError as damage:
                values[leaf.key] = damage
        known = {*POSITION_COLUMNS, *sources.unread, *(feature.key for feature in sources.features)}
        if others := [name for name in table.column_names if name not in known]:
            warn(f"columns that meta/info.json does not declare are not carried over: {listed(others)}.")
        return values

    def _times(self, table: pa.Table) -> np.ndarray:
        # GR00T's datasets have no frame_index.
        order = next((key for key in ("frame_index", "index") if key in table.column_names), None)
        if order and (np.diff(read_values(table, order, _INTEGER)) <= 0).any():
            raise DataError(f"the episode's rows are not in the order of {order}")
        times = read_values(table, "timestamp", _REAL)
        if not (np.abs(times) < 1e9).all() and self.shared.sources.cameras:
            raise DataError("a timestamp is not a time in a video")
        if not (np.abs(times * self.shared.fps - np.arange(len(times))) < 0.5).all():
            warn("some timestamps are not those of evenly spaced steps, and timestamps are not carried over.")
        return times

    def _tasks(self, table: pa.Table) -> np.ndarray:
        tasks = read_tasks(self.shared.tasks)
        try:
            return np.array([tasks[n] for n in read_values(table, "task_index", _INTEGER).tolist()], object)
        except KeyError as number:
            raise DataError(f"its task_index {number} is not in {self.shared.tasks.location}") from None

    def _extra_values(self, entry: EpisodeEntry, extras: EpisodeTable) -> dict[str, np.ndarray]:
        row = extras.rows(entry.number, 1)
        with extras.file.parsing():
            if read_values(row, EXTRAS_LENGTH, _INTEGER)[0] != entry.length:
                raise DataError("it was written for other episodes; remove its folder to read the rest")
            return {
                leaf.key: read_values(row, leaf.key, *stored_form(leaf))
                for leaf in self.shared.sources.extras
            }


def files_of(entry: EpisodeEntry, extras: StoredFile | None) -> tuple[StoredFile, ...]:
    return (entry.data, *(video for video, _, _ in entry.videos), *([extras] if extras else []))


def _pieces(stored: Stored | DataError) -> list[bytes]:
    if isinstance(stored, Clip):
        return [data for data, _ in stored.packets] + [np.array(stored.wanted, "<i8").tobytes()]
    if isinstance(stored, DataError):
        return []
    return list(stored.flat) if stored.dtype == STRING else [stored.tobytes()]
