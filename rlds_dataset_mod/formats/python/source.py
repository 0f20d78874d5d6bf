"""Sources whose episodes are Python objects: in a list, from a function, or from an iterator."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.identity import Identity, new_id
from rlds_dataset_mod.episodes.leaf import Json, Path
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, listed
from rlds_dataset_mod.formats.python.columns import column_loaders
from rlds_dataset_mod.formats.python.inference import Feature
from rlds_dataset_mod.formats.python.overrides import Overrides
from rlds_dataset_mod.formats.python.recording import Recording, flatten, key_of, measure, with_flags
from rlds_dataset_mod.formats.source import Shard, Source, StoredEpisode
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.storage.local import LocalLocation

# Stands where other sources have a path. Nothing is read from it.
NOWHERE = LocalLocation("<python>")


Fetch = Callable[[], Recording]  # Raises DataError if the episode is of no use.


class Given:
    """An episode in memory. Workers get it as NumPy values, whatever libraries it came from."""

    def __init__(self, episode: object, overrides: Overrides, may_change: bool) -> None:
        """An episode that `may_change`, as a generator's can once it goes on, is copied at once."""
        self._episode, self._overrides = episode, overrides
        self._result: Recording | DataError | None = None
        if may_change or (isinstance(episode, dict) and isinstance(episode.get("steps"), Iterator)):
            self._episode, self._result = None, _outcome(self)

    def __call__(self) -> Recording:
        if isinstance(self._result, DataError):
            raise self._result
        return self._result or flatten(self._episode, self._overrides.leaves_out)

    def __getstate__(self) -> Json:
        return {"_episode": None, "_result": _outcome(self), "_overrides": self._overrides}


def _outcome(fetch: Fetch) -> Recording | DataError:
    try:
        return fetch()
    except DataError as error:
        return error


@dataclass(frozen=True)
class PythonShard(Shard):
    features: Mapping[Path, Feature] = field(compare=False, repr=False)

    def column_store(self, content: Recording) -> LazyColumns:
        return LazyColumns(column_loaders(self.features, content))

    def files(self) -> Mapping[Location, int | None]:
        return {}

    def where(self, index: int) -> str:
        return f"split {self.split}, episode {index}"

    def identify(self, stored: StoredEpisode) -> Identity:
        return Identity(new_id(stored.size, stored.checksum), f"Python {self.split} #{stored.index}")

    def stored(self, fetch: Fetch, index: int) -> StoredEpisode:
        try:
            recording = fetch()
            if extra := recording.keys() - self.features.keys():
                raise DataError(
                    f"it has {listed(map(key_of, sorted(extra)))}, which the first episode lacks. "
                    f"To leave that out, pass features={{{key_of(min(extra))!r}: None}}"
                )
        except DataError as damage:
            return StoredEpisode(self, index, damage=damage)
        return StoredEpisode(self, index, with_flags(recording), *measure(recording))


@dataclass(frozen=True)
class EpisodeShard(PythonShard):
    """One episode, which can be fetched again and in any process."""

    fetch: Fetch = field(compare=False, repr=False)
    label: str = ""

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        if start < stop:
            yield self.stored(self.fetch, self.first_index)

    def identify(self, stored: StoredEpisode) -> Identity:
        identity = super().identify(stored)
        return identity._replace(origin=self.location.name) if self.label else identity

    def where(self, index: int) -> str:
        return super().where(index) + (f" ({self.label})" if self.label else "")


@dataclass(frozen=True)
class IteratorShard(PythonShard):
    """The next episodes of an iterator: as many as `episodes`, unless it ends first."""

    fetches: Iterator[Fetch] = field(compare=False, repr=False)

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        for position in range(start, stop):
            if (fetch := next(self.fetches, None)) is None:
                return
            yield self.stored(fetch, self.first_index + position)


@dataclass(frozen=True, kw_only=True)
class PythonSource(Source):
    READ_FLAGS = ("fps",)

    given_fps: float | None
    origin: str  # Where the episodes come from, in words.
    is_counted: bool
    request: Json  # What decides the episodes, besides what their shards' stamps cover.

    def identity(self) -> Json:
        features = {key: [leaf.describe(), leaf.spec] for key, leaf in self.schema.leaves.items()}
        return {**self.request, "metadata": digest([self.info, self.given_fps, features])}

    def folders(self) -> list[Location]:
        return []

    def describe(self) -> Json:
        return {"name": "Python", "path": self.origin}

    def headline(self, episodes: int, size: float) -> str:
        return f"{counted(episodes, 'episode') if self.is_counted else 'episodes'} from {self.origin}"


def content_stamp(fetch: Fetch) -> tuple[int, str]:
    """An episode's size and stamp. A damaged one has no stamp, and the run reports it."""
    recording = _outcome(fetch)
    size, checksum = (0, "") if isinstance(recording, DataError) else measure(recording)
    return size, str(checksum)


def files_stamp(item: Any) -> str:
    """Changes when the files and folders that an argument of `load` names do. Empty if it names none."""
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else [item]
    found = []
    for path in (os.fspath(part) for part in parts if isinstance(part, str | os.PathLike)):
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in filter(os.path.isfile, sorted([path, *inside])):
            status = os.stat(file)
            found.append((os.path.relpath(file, path), status.st_size, status.st_mtime_ns))
    return digest(found) if found else ""
