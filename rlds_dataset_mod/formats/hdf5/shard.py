"""The episodes of one split that lie in one HDF5 file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Path
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.hdf5.episode import Hdf5Episode, read_episode
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.python.columns import column_loaders
from rlds_dataset_mod.formats.python.inference import Feature
from rlds_dataset_mod.formats.python.recording import key_of
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.storage import Location


@dataclass(frozen=True)
class Reading:
    """What all the shards of a source share."""

    source: Location
    features: Mapping[Path, Feature]
    unusable: tuple[str, ...]  # The first episode's datasets that RLDS cannot hold.
    instruction: str
    swapped_keys: tuple[str, ...]  # JPEGs whose red and blue are to be swapped.


@dataclass(frozen=True)
class Hdf5Shard(Shard):
    """`size` is its share of the file. A file that does not open has a `fault`, and counts as one episode."""

    file_path: str
    file_size: int
    groups: tuple[str, ...] = field(compare=False)
    reading: Reading = field(compare=False, repr=False)
    fault: str | None = None

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        file = None
        for position in range(start, stop):
            index, group = self.first_index + position, self.groups[position]
            # HDF5 stores no checksums, and reading every frame for one would take as long as converting.
            # So a file that was touched counts as changed, as does one that has no stamp.
            stamp = f"{self.file_size}:{self.stamp or os.urandom(8).hex()}"
            checksum = xxhash.xxh3_64_intdigest(stamp.encode())
            try:
                if self.fault:
                    raise DataError(self.fault)
                episode = None
                if contents:
                    file = file or Hdf5File(self.location, self.file_size, self.reading.source)
                    episode = self._read_group(file, group)
            except DataError as damage:
                yield StoredEpisode(self, index, damage=damage)
                continue
            try:
                yield StoredEpisode(self, index, episode, (self.size or 0) // self.episodes, checksum)
            finally:
                # A caller may keep more episodes than a process may have open files.
                if episode and not self.location.is_remote:
                    episode.release_file(self._reopen)

    def _reopen(self, path: str) -> Any:
        entry = self.location.stat()
        if not (entry and entry.size == self.file_size and self.stamp.startswith(entry.stamp)):
            raise RldsModError(f"{self.location} has changed or gone since the dataset was opened.")
        file = Hdf5File(self.location, self.file_size, self.reading.source)
        with damage_reported(path):
            return file.get(file.root, path)

    def _read_group(self, file: Hdf5File, group: str) -> Hdf5Episode:
        features = self.reading.features
        try:
            with damage_reported(group):
                episode = read_episode(file, group, self.file_path, self.reading.instruction, features)
        except DataError as error:  # `verify` prints it as it stands.
            cause = str(error).removeprefix(f"{self.location}: ")
            place = "" if group in cause or group == "/" else f"{group}: "
            raise DataError(f"{self.location}: {place}{cause}") from None
        extra = [key_of(path) for path in sorted(episode.recording.keys() - features.keys())]
        if extra := extra + [name for name in episode.unusable if name not in self.reading.unusable]:
            warn(
                f"{self.location} has {listed(extra)}, which the first episode lacks, "
                "so that is not carried over."
            )
        return episode

    def column_store(self, content: Hdf5Episode) -> LazyColumns:
        loaders = column_loaders(self.reading.features, content.recording)
        swapped = {key: partial(_swapped, loaders[key]) for key in self.reading.swapped_keys}
        return LazyColumns(loaders | swapped, content.sizes)

    def files(self) -> Mapping[Location, int | None]:
        return {self.location: self.file_size}

    def unusable_because(self) -> str | None:
        return self.fault

    def where(self, index: int) -> str:
        group = self.groups[index - self.first_index]
        return f"split {self.split}, episode {index} ({self.location}{'' if group == '/' else f', {group}'})"


def _swapped(load: Callable[[], Column]) -> Column:
    column = load()
    return column.edited(Edit(_swap_red_and_blue, lambda height, width: False, True), column.leaf)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return np.stack([pixels[..., channel] for channel in (2, 1, 0)], axis=-1)
