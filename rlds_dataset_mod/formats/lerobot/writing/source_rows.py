"""What a LeRobot source's metadata says of one episode: its statistics, and columns of the dataset's own."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import V2_STATS_FILE
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable

_NUMBER = re.compile(rb'"episode_index"\s*:\s*([0-9]+)')
_OPEN_FILES = 8


def read_source_row(entry: EpisodeEntry, columns: Sequence[str]) -> tuple[dict[str, Json], Json]:
    """The statistics by the key of their feature, which may be missing, and the values of `columns`."""
    if entry.table.location.name.endswith(".parquet"):
        table = _episode_table(entry.table).rows(entry.number, 1)
        stats: dict[str, Json] = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name.startswith("stats/"):
                key, _, statistic = name.removeprefix("stats/").rpartition("/")
                stats.setdefault(key, {})[statistic] = column[0].as_py()
        return stats, {name: table[name][0].as_py() for name in columns if name in table.column_names}
    row = _line(entry.table, entry.number) if columns else {}
    stored = _line(_stats_file(entry.table), entry.number).get("stats")
    return stored if isinstance(stored, dict) else {}, {name: row[name] for name in columns if name in row}


@lru_cache(maxsize=_OPEN_FILES)
def _episode_table(file: StoredFile) -> EpisodeTable:
    return EpisodeTable(file, "episode_index")


def _stats_file(episodes: StoredFile) -> StoredFile:
    location = episodes.location.parent.parent / V2_STATS_FILE
    entry = location.stat()
    return StoredFile(location, entry and entry.size, entry.stamp if entry else "")


def _line(file: StoredFile, episode: int) -> Json:
    if file.size and (place := _line_places(file).get(episode)):
        with file.location.open(file.size) as stream, suppress(ValueError):
            stream.seek(place[0])
            return dict(json.loads(stream.read(place[1])))
    return {}


@lru_cache(maxsize=_OPEN_FILES)
def _line_places(file: StoredFile) -> dict[int, tuple[int, int]]:
    """Each episode's offset and size. The lines themselves are too large to hold in every worker."""
    places, offset, rest = {}, 0, b""
    with file.location.open(file.size or 0, read_ahead_to=file.size or 0) as stream:
        for block in itertools.chain(iter(lambda: stream.read(1 << 20), b""), [b"\n"]):
            *lines, rest = (rest + block).split(b"\n")
            for line in lines:
                if match := _NUMBER.search(line):
                    places[int(match[1])] = offset, len(line)
                offset += len(line) + 1
    return places
