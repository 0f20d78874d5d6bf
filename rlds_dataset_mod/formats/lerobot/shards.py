"""Reads the episodes that share a data file and a video for each camera."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.identity import Identity, new_id
from rlds_dataset_mod.episodes.leaf import STRING
from rlds_dataset_mod.episodes.store import ColumnStore, LazyColumns
from rlds_dataset_mod.errors import DataError, listed
from rlds_dataset_mod.formats.lerobot import rlds_files
from rlds_dataset_mod.formats.lerobot.decoding import Stored, absent_column, derived_column, feature_column
from rlds_dataset_mod.formats.lerobot.features import LeafSources
from rlds_dataset_mod.formats.lerobot.layout import POSITION_COLUMNS, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, read_tasks
from rlds_dataset_mod.formats.lerobot.places import VideoPlaces
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable, read_values
from rlds_dataset_mod.formats.lerobot.video_reading import CameraClip, VideoFile
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.storage import Location

_INTEGER, _REAL = np.dtype(np.int64), np.dtype(np.float64)
_LEROBOT_TOLERANCE_SECONDS = 1e-4

# By the leaf's key. A column's damage waits until it is read, so that a mod can drop the column.
_Values = dict[str, Stored | DataError]


class DatasetFacts(NamedTuple):
    """What all shards of a dataset have in common."""

    name: str
    sources: LeafSources
    fps: float
    tasks: StoredFile
    cameras: list[str]  # In the order of an entry's videos.
    absent_cameras: dict[str, str]  # Those whose files are not read, and what to tell a job that needs one.
    match_frames: str | None
    compresses_frames: bool = False

    def needed_files(self, entry: EpisodeEntry) -> tuple[StoredFile, ...]:
        videos = zip(self.cameras, entry.videos, strict=True)
        present = (video.file for camera, video in videos if camera not in self.absent_cameras)
        return (entry.data, *present, *([entry.side_row.file] if entry.side_row else []))


class EpisodeContent(NamedTuple):
    entry: EpisodeEntry
    values: _Values
    identity: Identity | None  # If meta/rlds has one for it.


class EpisodeColumns(LazyColumns):
    def __init__(
        self, entry: EpisodeEntry, loaders: Mapping[str, Callable[[], Column]], sizes: Mapping[str, int]
    ) -> None:
        super().__init__(loaders, sizes)
        self.entry = entry


class _OpenFiles(NamedTuple):
    data: EpisodeTable
    videos: dict[str, VideoFile]
    side_table: EpisodeTable | None


@dataclass(frozen=True)
class LeRobotShard(Shard):
    entries: list[EpisodeEntry] = field(compare=False, repr=False)
    shared: DatasetFacts = field(compare=False, repr=False)
    present_size: int = field(compare=False)  # Its `size` in the files that are there.

    def unusable_videos(self) -> dict[str, str]:
        """By camera, with what is wrong."""
        videos = zip(self.shared.cameras, self.entries[0].videos, strict=True)
        files = {camera: video.file for camera, video in videos if camera not in self.shared.absent_cameras}
        causes = {
            camera: f"{file.location} is missing" if file.size is None else file.failed_download()
            for camera, file in files.items()
        }
        return {camera: cause for camera, cause in causes.items() if cause}

    def without(self, cameras: dict[str, str]) -> LeRobotShard:
        """`cameras` has what to tell a job that needs one of them."""
        shared = self.shared._replace(absent_cameras=self.shared.absent_cameras | cameras)
        is_whole = all(file.size is not None for file in shared.needed_files(self.entries[0]))
        return replace(self, shared=shared, size=self.present_size if is_whole else None)

    def files(self) -> Mapping[Location, int | None]:
        first = self.entries[0]
        files = (*self.shared.needed_files(first), *(video.file for video in first.videos))
        return {file.location: file.size for file in files}

    def unusable_because(self) -> str | None:
        causes = (file.failed_download() for file in self.shared.needed_files(self.entries[0]))
        return "\n".join(filter(None, causes)) or None

    def where(self, index: int) -> str:
        return f"{super().where(index)} (episode_index {self.entries[index - self.first_index].number})"

    def identify(self, stored: StoredEpisode) -> Identity:
        if stored.content and stored.content.identity:
            return stored.content.identity
        entry = self.entries[stored.index - self.first_index]
        # The checksum covers episode_index. A damaged episode has none.
        facts = (
            (entry.data.size, entry.length, entry.number) if stored.damage else (stored.size, stored.checksum)
        )
        return Identity(new_id(*facts), f"{self.shared.name}#{entry.number}")

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        with ExitStack() as stack:
            files = self._open(stack, is_random=False)
            for position in range(start, stop):
                yield self._read_one(position, files)

    def read_at(self, number: int, offset: int) -> StoredEpisode:
        with ExitStack() as stack:
            return self._read_one(number, self._open(stack, is_random=True))

    def size_at(self, numbers: range) -> float:
        lengths = [entry.length for entry in self.entries]
        return (self.size or 0) * sum(lengths[numbers.start : numbers.stop]) / max(sum(lengths), 1)

    def places(self) -> VideoPlaces:
        return VideoPlaces(self)

    def column_store(self, content: EpisodeContent) -> EpisodeColumns:
        shared, sources, entry, values = self.shared, self.shared.sources, content.entry, content.values
        makers: dict[str, Callable[..., Column]] = {
            feature.leaf.key: partial(feature_column, feature, shared.compresses_frames)
            for feature in sources.features
        }
        makers |= {leaf.key: partial(rlds_files.extra_column, leaf) for leaf in sources.extras}
        if sources.task:
            makers[sources.task.key] = partial(Column, sources.task)

        def load(key: str) -> Column:
            if isinstance(stored := values[key], DataError):
                raise stored
            return makers[key](stored)

        loaders = {key: partial(load, key) for key in makers}
        for leaf in sources.derived:
            loaders[leaf.key] = partial(derived_column, leaf, entry.number, entry.length)
        for feature in sources.features:
            if message := shared.absent_cameras.get(feature.key):
                loaders[feature.leaf.key] = partial(absent_column, feature, entry.length, message)
        sizes = {key: sum(map(len, _pieces(stored))) for key, stored in values.items()}
        return EpisodeColumns(entry, loaders, sizes)

    def _open(self, stack: ExitStack, is_random: bool) -> _OpenFiles:
        first, shared = self.entries[0], self.shared

        def table(file: StoredFile, index_key: str) -> EpisodeTable:
            return stack.enter_context(closing(EpisodeTable(file, index_key, is_random=is_random)))

        return _OpenFiles(
            table(first.data, "episode_index"),
            {
                camera: stack.enter_context(closing(VideoFile(video.file, reads_ahead=not is_random)))
                for camera, video in zip(shared.cameras, first.videos, strict=True)
                if camera not in shared.absent_cameras
            },
            first.side_row and table(first.side_row.file, rlds_files.EXTRAS_INDEX),
        )

    def _read_one(self, position: int, files: _OpenFiles) -> StoredEpisode:
        entry, index, identity = self.entries[position], self.first_index + position, None
        try:
            values = self._step_values(entry, files)
            if files.side_table and (row := self._side_row(entry, files.side_table, values)):
                with files.side_table.file.parsing():
                    for leaf in self.shared.sources.extras:
                        values[leaf.key] = read_values(row, leaf.key, *rlds_files.stored_form(leaf))
                identity = rlds_files.stored_identity(row)
        except DataError as damage:
            return StoredEpisode(self, index, damage=damage)
        checksum, size = xxhash.xxh3_64(str(entry.number).encode()), 0
        for stored in values.values():
            for piece in _pieces(stored):
                checksum.update(piece)
                size += len(piece)
        return StoredEpisode(self, index, EpisodeContent(entry, values, identity), size, checksum.intdigest())

    def _step_values(self, entry: EpisodeEntry, files: _OpenFiles) -> _Values:
        shared, sources = self.shared, self.shared.sources
        table, values = files.data.rows(entry.number, entry.length), _Values()
        with files.data.file.parsing():
            times = self._times(table)
            if sources.task:
                values[sources.task.key] = self._tasks(table, "task_index")
        for feature in sources.features:
            if feature.key in files.videos:
                seconds, scale = (
                    entry.videos[shared.cameras.index(feature.key)],
                    sources.depth_scales.get(feature.key),
                )
                values[feature.leaf.key] = files.videos[feature.key].clip(
                    feature, scale, entry.number, seconds, times, shared.fps, shared.match_frames
                )
            elif feature.dtype != "video":
                try:
                    values[feature.leaf.key] = self._column(table, feature)
                except DataError as damage:
                    values[feature.leaf.key] = damage
        known = {*POSITION_COLUMNS, *sources.unread, *(feature.key for feature in sources.features)}
        if others := [name for name in table.column_names if name not in known]:
            warn(f"columns that meta/info.json does not declare are not carried over: {listed(others)}.")
        return values

    def _column(self, table: pa.Table, feature: DeclaredFeature) -> np.ndarray:
        if feature.dtype == "image":
            return read_values(table, feature.key, STRING)
        if feature.indexes_tasks:
            return self._tasks(table, feature.key).reshape(-1, *feature.leaf.shape)  # type: ignore[arg-type]
        return read_values(table, feature.key, feature.leaf.dtype, feature.leaf.shape)  # type: ignore[arg-type]

    def _times(self, table: pa.Table) -> np.ndarray:
        # GR00T's datasets have no frame_index.
        order = next((key for key in ("frame_index", "index") if key in table.column_names), None)
        if order and (np.diff(read_values(table, order, _INTEGER)) <= 0).any():
            raise DataError(f"the episode's rows are not in the order of {order}")
        times = read_values(table, "timestamp", _REAL)
        even = np.arange(len(times)) / self.shared.fps
        # A late float32 is coarser than the tolerance.
        if not (np.abs(times - even) <= _LEROBOT_TOLERANCE_SECONDS + even * 2**-23).all():
            warn(
                "some timestamps are not those of evenly spaced steps from 0 s, and timestamps are not "
                "carried over. lerobot refuses a step that is over 0.1 ms from its video frame."
            )
        return times

    def _tasks(self, table: pa.Table, key: str) -> np.ndarray:
        tasks = read_tasks(self.shared.tasks)
        try:
            return np.array([tasks[n] for n in read_values(table, key, _INTEGER).tolist()], object)
        except KeyError as number:
            raise DataError(f"its {key} {number} is not in {self.shared.tasks.location}") from None

    def _side_row(self, entry: EpisodeEntry, table: EpisodeTable, values: _Values) -> pa.Table | None:
        """Checked against the episode. One that holds no feature is passed over if it does not fit."""
        assert entry.side_row is not None
        features = self.shared.sources.features
        stored = {f.key: values[f.leaf.key] for f in features if not f.is_picture and f.leaf.is_numeric}
        try:
            numbers = {}
            for key in rlds_files.checked_keys(stored):
                if isinstance(column := stored[key], DataError):
                    raise column
                numbers[key] = np.asarray(column)
            row = table.rows(entry.side_row.number, 1)
            with table.file.parsing():
                if not rlds_files.is_row_of(row, entry.length, numbers):
                    raise DataError("it was written for other episodes; remove its folder to read the rest")
            return row
        except DataError:
            if self.shared.sources.extras:
                raise
        warn(f"{table.file.location} does not fit some episodes, which get new ids.")
        return None


@dataclass(frozen=True)
class LostShard(Shard):
    """Episodes that are counted in info.json, but whose rows in the table of episodes cannot be read."""

    cause: str

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        for position in range(start, stop):
            yield StoredEpisode(self, self.first_index + position, damage=DataError(self.cause))

    def column_store(self, content: None) -> ColumnStore:
        raise DataError(self.cause)


def _pieces(stored: Stored | DataError) -> list[bytes]:
    if isinstance(stored, CameraClip):
        return [*stored.contents, np.array(stored.times, "<i8").tobytes()]
    if isinstance(stored, DataError):
        return []
    return list(stored.flat) if stored.dtype == STRING else [stored.tobytes()]
