"""The episodes of one split that lie in one HDF5 file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import h5py
import numpy as np
import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.episodes.column import Column, column_from_values
from rlds_dataset_mod.episodes.identity import Identity, new_id
from rlds_dataset_mod.episodes.leaf import STRING, Leaf, Path
from rlds_dataset_mod.episodes.store import LazyColumns
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.hdf5.demo import fingerprint, open_demo
from rlds_dataset_mod.formats.hdf5.episode import Hdf5Episode, Placement, read_episode
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.hdf5.keys import NamedKey
from rlds_dataset_mod.formats.hdf5.places import RowPlaces
from rlds_dataset_mod.formats.python.columns import column_loaders
from rlds_dataset_mod.formats.python.inference import Feature
from rlds_dataset_mod.formats.python.recording import FLAGS, STEPS, key_of
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.storage import Location


@dataclass(frozen=True)
class Reading:
    """What all the shards of a source share."""

    source: Location
    keys: tuple[NamedKey, ...]
    placements: Mapping[Path, Placement]
    features: Mapping[Path, Feature]
    left_out: frozenset[str]  # The datasets that the source has already said are not carried over.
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
                    file = file or self._open()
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

    def identify(self, stored: StoredEpisode) -> Identity:
        # Every day's folder has an episode_0.hdf5, so names are not enough; and a checksum here is a stamp.
        group, values = self.groups[stored.index - self.first_index], 0
        if stored.content:
            values = stored.content.fingerprint
        else:
            with suppress(DataError), damage_reported(group):
                file = self._open()
                values = fingerprint(dict(file.walk(file.get(file.root, group))))
        demo = group.removeprefix("/data/").lstrip("/")
        return Identity(new_id(self.location.name, group, values), self.file_path + f"#{demo}" * bool(demo))

    def _open(self) -> Hdf5File:
        return Hdf5File(self.location, self.file_size, self.reading.source)

    def _reopen(self, path: str) -> h5py.Dataset:
        entry = self.location.stat()
        if not (entry and entry.size == self.file_size and self.stamp.startswith(entry.stamp)):
            raise RldsModError(f"{self.location} has changed or gone since the dataset was opened.")
        file = self._open()
        with damage_reported(path):
            return file.get(file.root, path)

    def _read_group(self, file: Hdf5File, group: str) -> Hdf5Episode:
        reading = self.reading
        try:
            with damage_reported(group):
                demo = open_demo(file, group, reading.keys)
                episode = read_episode(demo, reading.placements, self.file_path, reading.instruction)
        except DataError as error:  # `verify` prints it as it stands.
            raise file.located(group, error) from None
        unplaced = (array for name, array in demo.arrays.items() if name not in reading.placements)
        extra = {key_of(array.stored) for array in unplaced if not array.is_attribute}
        if extra := extra.union(demo.unusable) - reading.left_out:
            warn(
                f"{self.location} has {listed(sorted(extra))}, which most demos lack, "
                "so that is not carried over."
            )
        if not episode.has_steps:
            warn(
                f"{self.location}{'' if group == '/' else f': {group}'} has no steps, so it is an empty "
                "episode. The mod filter_length(min_steps=1) leaves it out."
            )
        return episode

    def column_store(self, content: Hdf5Episode) -> LazyColumns:
        features, recording = self.reading.features, content.recording
        if not content.has_steps:  # The loaders need a number of steps, even for what is stored once.
            recording = {key: values for key, values in recording.items() if key[0] != STEPS}
        given = recording if content.has_steps else {**recording, (STEPS, FLAGS[0]): [True]}
        loaders: dict[str, Callable[[], Column]] = dict(column_loaders(features, given))
        for key in features.keys() - recording.keys():
            loaders[key_of(key)] = partial(_absent if content.has_steps else _blank, features[key].leaf)
        swapped = {key: partial(_swapped, loaders[key]) for key in self.reading.swapped_keys}
        return LazyColumns(loaders | swapped, content.sizes)

    def places(self) -> RowPlaces:
        return RowPlaces(self)

    def files(self) -> Mapping[Location, int | None]:
        return {self.location: self.file_size}

    def unusable_because(self) -> str | None:
        return self.fault

    def where(self, index: int) -> str:
        group = self.groups[index - self.first_index]
        return f"split {self.split}, episode {index} ({self.location}{'' if group == '/' else f', {group}'})"


def _absent(leaf: Leaf) -> Column:
    raise DataError(
        f"key {leaf.key}: other demos have it, and this one does not (drop_features leaves it out of all)"
    )


def _blank(leaf: Leaf) -> Column:
    """For a demo that was abandoned before its first step, and so before anything else was noted of it."""
    shape = [side or int(leaf.kind == "image") for side in leaf.shape]
    values = np.full((int(not leaf.per_step), *shape), b"" if leaf.dtype == STRING else 0, leaf.dtype)
    return column_from_values(leaf, values if leaf.per_step else values[0, ...])


def _swapped(load: Callable[[], Column]) -> Column:
    column = load()
    return column.edited(Edit(_swap_red_and_blue, lambda height, width: False, True), column.leaf)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    return np.stack([pixels[..., channel] for channel in (2, 1, 0)], axis=-1)
