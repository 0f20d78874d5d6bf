"""Reads meta/: info.json, the table of episodes and the table of tasks."""

from __future__ import annotations

import bisect
import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.lerobot import INFO_FILE, layout
from rlds_dataset_mod.formats.lerobot.layout import TASK, V2, V3
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import read_table
from rlds_dataset_mod.formats.lerobot.video_reading import VideoRange
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import read_json

# Version 2.0 differs from 2.1 only in its statistics.
_VERSIONS = {"v3.0": V3, "v2.1": V2, "v2.0": V2}
_PARQUET_MARK = b"PAR1"
_USUAL_COLUMN = re.compile(
    r"episode_index|tasks|length|dataset_(from|to)_index|(data|videos|meta)/.*|__index_level_0__"
)


class SideRow(NamedTuple):
    """An episode's row in the tables of meta/rlds."""

    file: StoredFile
    number: int


class EpisodeEntry(NamedTuple):
    number: int  # Its episode_index.
    length: int
    data: StoredFile
    videos: tuple[VideoRange, ...]  # One for each camera.
    table: StoredFile  # The table of episodes that lists it.
    side_row: SideRow | None = None


class LostEpisodes(NamedTuple):
    """Those that a table without a footer would list."""

    table: StoredFile
    episodes: int
    cause: str


@contextmanager
def describing(file: Location, what: str) -> Iterator[None]:
    """Turns what goes wrong in taking a file's content apart into one message. It cannot be skipped."""
    try:
        yield
    except DataError as error:
        raise RldsModError(f"{error}.") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise RldsModError(f"{file} does not describe {what}: {cause}.") from None


class Metadata:
    def __init__(self, folder: Location) -> None:
        self.folder, self.info = folder, read_json(folder / INFO_FILE)
        self.listing = cache(lambda name: (folder / name if name else folder).listing())
        self.tables: list[StoredFile] = []  # Those that `episodes` has read.
        self.other_columns: set[str] = set()
        self.lost: LostEpisodes | None = None
        with describing(folder / INFO_FILE, "a LeRobot dataset"):
            if self.info.get("storage_format") == "lance":
                raise RldsModError(
                    f"{folder} is a LeRobot dataset in Lance tables, and only those in parquet and MP4 files "
                    "can be read. Use the dataset that it was converted from."
                )
            if (stated := self.info["codebase_version"]) not in _VERSIONS:
                raise RldsModError(
                    f"{folder} has LeRobot's version {stated}; only {listed(_VERSIONS)} can be read."
                )
            self.version, self.fps = _VERSIONS[stated], float(self.info["fps"])
            if not 0 < self.fps < math.inf:
                raise ValueError(f"its fps is {self.fps}")

    def file(self, name: str) -> StoredFile:
        name = posixpath.normpath(name)
        if name.startswith(("/", "../")):
            raise RldsModError(f"{self.folder / INFO_FILE} names {name}, which lies outside the dataset.")
        entry = self.listing(posixpath.dirname(name)).get(posixpath.basename(name))
        return StoredFile(self.folder / name, entry and entry.size, entry.stamp if entry else "")

    def episodes(self, cameras: list[str]) -> list[EpisodeEntry]:
        """In the order of episode_index."""
        file, entries = cache(self.file), dict[int, EpisodeEntry]()
        tables, total = self._episode_tables(), self.info.get("total_episodes")
        for table in tables:
            self.tables.append(table)
            if entries and table is tables[-1] and _lacks_footer(table):
                cause = (
                    f"{table.location}: it has no footer, as when a recording stops before it is finalized"
                )
                count = total - len(entries) if isinstance(total, int) else 1
                self.lost = LostEpisodes(table, max(count, 1), cause)
                break
            with describing(table.location, "a dataset's episodes"):
                for row in _rows(table):
                    self.other_columns.update(name for name in row if not _USUAL_COLUMN.fullmatch(name))
                    number = int(row["episode_index"])
                    if number in entries:
                        raise ValueError(f"episode_index {number} is listed twice")
                    videos = tuple(
                        VideoRange(
                            file(self._path("video_path", row, f"videos/{key}", key)), *self._times(row, key)
                        )
                        for key in cameras
                    )
                    data = file(self._path("data_path", row, "data"))
                    entries[number] = EpisodeEntry(number, int(row["length"]), data, videos, table)
        if isinstance(total, int) and len(entries) < total and not self.lost:
            where = layout.EPISODES_FOLDER if self.version == V3 else layout.V2_EPISODES_FILE
            raise RldsModError(
                f"{self.folder / where} lists {len(entries):,} episodes, but {INFO_FILE} says that there are "
                f"{total:,}. Get the rest of it, or correct total_episodes if the others were deleted."
            )
        return self._with_true_ends([entries[number] for number in sorted(entries)])

    def _with_true_ends(self, entries: list[EpisodeEntry]) -> list[EpisodeEntry]:
        """lerobot reads frames without heeding to_timestamp, so some writers put it at the last frame.

        An episode therefore lasts for all its rows, unless the next one in the file begins sooner.
        """
        if self.version == V2:
            return entries
        starts = defaultdict[StoredFile, list[float]](lambda: [math.inf])
        for entry in entries:
            for video in entry.videos:
                bisect.insort(starts[video.file], video.start)

        def extended(video: VideoRange, length: int) -> VideoRange:
            following = starts[video.file][bisect.bisect_right(starts[video.file], video.start)]
            return video._replace(end=max(video.end, min(video.start + length / self.fps, following)))

        return [e._replace(videos=tuple(extended(video, e.length) for video in e.videos)) for e in entries]

    def _episode_tables(self) -> list[StoredFile]:
        if self.version == V2:
            return [self.file(layout.V2_EPISODES_FILE)]
        chunks = [f"{layout.EPISODES_FOLDER}/{name}" for name in self.listing(layout.EPISODES_FOLDER)]
        names = [f"{chunk}/{name}" for chunk in chunks for name in self.listing(chunk)]
        return [self.file(name) for name in names if re.search(r"/[^/.][^/]*\.parquet$", name)]

    def _times(self, row: Json, camera: str) -> tuple[float, float]:
        if self.version == V2:
            return 0, math.inf
        start, end = (float(row[f"videos/{camera}/{side}_timestamp"]) for side in ("from", "to"))
        if not 0 <= start <= end < 1e9:
            raise ValueError(f"an episode of {camera} lasts from {start} s to {end} s")
        return start, end

    def _path(self, template_key: str, row: Json, prefix: str, camera: str = "") -> str:
        fields: dict[str, str | int] = {"video_key": camera} if camera else {}
        if self.version == V3:
            fields |= {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
        with describing(self.folder / INFO_FILE, f"the files of its {template_key}"):
            if self.version == V2:
                number = int(row["episode_index"])
                chunk = number // self.info.get("chunks_size", layout.FILES_IN_CHUNK)
                fields |= {"episode_index": number, "episode_chunk": chunk}

            def filled(match: re.Match[str]) -> str:
                if match[1] not in fields:
                    raise ValueError(f"its field {match[1]!r} is none of {self.version}'s, {listed(fields)}")
                return format(fields[match[1]], match[2] or "")

            # Not str.format, whose fields can reach into objects and ask for any width.
            return re.sub(r"\{(\w+)(?::(0?\d{0,2}d))?\}", filled, self.info[template_key])


def _lacks_footer(file: StoredFile) -> bool:
    """Whether it is a parquet file that was begun and never closed."""
    if not file.size:
        return file.size == 0
    with file.location.open(file.size) as stream:
        start = stream.read(len(_PARQUET_MARK))
        stream.seek(max(file.size - len(start), len(start)))
        return start == _PARQUET_MARK and stream.read(len(start)) != _PARQUET_MARK


@lru_cache(maxsize=4)
def read_tasks(file: StoredFile) -> dict[int, bytes]:
    """Each task's text by its task_index. Cached, so that shards need not carry the table to workers."""
    with describing(file.location, "a dataset's tasks"):
        if file.location.name.endswith(".jsonl"):
            key, rows = TASK, _rows(file)
        else:
            table = read_table(file)
            # The text is the index of a pandas table, whose column may have any name.
            indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
            key = next((name for name in (TASK, *indexes) if name in table.column_names), TASK)
            rows = table.to_pylist()
        tasks: dict[int, bytes] = {}
        for row in rows:
            number, text = int(row["task_index"]), row[key].encode()
            if tasks.setdefault(number, text) != text:
                raise ValueError(
                    f"task_index {number} is listed twice, as {tasks[number].decode()!r} and as "
                    f"{row[key]!r}. Remove the one that is wrong"
                )
        return tasks


def _rows(file: StoredFile) -> Iterator[Json]:
    if file.location.name.endswith(".parquet"):
        for batch in read_table(file, without=["stats/"]).to_batches(1000):
            yield from batch.to_pylist()
        return
    if file.size is None:
        raise RldsModError(f"{file.location} is missing.")
    if cause := file.failed_download():
        raise RldsModError(f"{cause}.")
    for number, line in enumerate(file.location.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                yield json.loads(line)
        except ValueError as error:
            raise ValueError(f"line {number} is not JSON ({error})") from None
