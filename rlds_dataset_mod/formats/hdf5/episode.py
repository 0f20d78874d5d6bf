"""One demo as a Recording under the keys of RLDS."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import h5py
import numpy as np

from rlds_dataset_mod.episodes.leaf import Path
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.hdf5.attributes import attributes_of
from rlds_dataset_mod.formats.hdf5.demo import Array, Demo, fingerprint
from rlds_dataset_mod.formats.hdf5.instructions import INSTRUCTION_NAMES, instruction_of
from rlds_dataset_mod.formats.hdf5.keys import METADATA
from rlds_dataset_mod.formats.hdf5.values import Rows, Values, as_texts, single_value, step_values
from rlds_dataset_mod.formats.python.recording import FLAGS, STEPS, Recording, count_steps, key_of, with_flags

INSTRUCTION = (STEPS, INSTRUCTION_NAMES[0])


class Placement(NamedTuple):
    """Where an array goes."""

    key: Path
    has_extra_row: bool = False  # It also holds what was observed after the last action.


@dataclass
class Hdf5Episode:
    fingerprint: int
    recording: Recording = field(default_factory=dict)
    origins: dict[Path, str] = field(default_factory=dict)  # Where each key's values come from, in words.
    sizes: dict[str, int] = field(default_factory=dict)  # Stored bytes by key.
    unread: list[tuple[str, Rows]] = field(default_factory=list)  # With their paths in the file.

    @property
    def has_steps(self) -> bool:
        return any(len(values) for key, values in self.recording.items() if key[0] == STEPS)

    def release_file(self, reopen: Callable[[str], h5py.Dataset]) -> None:
        """`reopen` gives the dataset at a path, whenever its values are needed after this."""
        for path, rows in self.unread:
            rows.release(partial(reopen, path))

    def add(self, key: Path, values: Values, origin: str) -> None:
        """Unless the file has that key itself."""
        self.recording.setdefault(key, values)
        self.origins.setdefault(key, origin)


def read_episode(
    demo: Demo, placements: Mapping[Path, Placement], file_path: str, instruction: str
) -> Hdf5Episode:
    """Reads no frame. `instruction` is for a demo that has none."""
    episode = Hdf5Episode(fingerprint(demo.items))
    for name, array in demo.arrays.items():
        if placement := placements.get(name):
            values = read_array(demo, array, placement)
            episode.add(placement.key, values, array.origin)
            if isinstance(values, Rows):
                episode.unread.append(("/".join((demo.name, *array.stored)), values))
            if isinstance(array.values, h5py.Dataset):
                episode.sizes[key_of(placement.key)] = array.values.id.get_storage_size()
    episode.add((METADATA, "file_path"), as_texts(file_path), "the episode's file")
    episode.add((METADATA, "group"), as_texts(demo.name), "its group in the file")
    episode.add((METADATA, "attributes"), as_texts(_attributes_json(demo)), "the HDF5 attributes, as JSON")
    if episode.has_steps:
        episode.add(INSTRUCTION, *_instructions(demo, episode, instruction))
        _add_flags(episode)
    return episode


def read_array(demo: Demo, array: Array, placement: Placement) -> Values:
    per_step = placement.key[0] == STEPS
    if array.is_attribute:
        if per_step:
            raise DataError(f"{key_of(array.stored)} is an attribute, where a value for each step is needed")
        return [array.values]
    if not per_step:
        return single_value(array.values, demo.file.location, array.first_row)
    count = array.rows or 0
    count -= placement.has_extra_row and count == demo.count_steps() + 1
    return step_values(array.values, demo.file.location, range(array.first_row, array.first_row + count))


def _instructions(demo: Demo, episode: Hdf5Episode, given: str) -> tuple[np.ndarray, str]:
    """One for each step."""
    steps = count_steps(episode.recording)
    for name in INSTRUCTION_NAMES:
        if not ((array := demo.arrays.get((name,))) and array.is_text):
            continue
        per_step = episode.recording.get((STEPS, name))
        once = episode.recording.get((METADATA, name))
        if per_step is None and once is None and array.rows in (steps, steps + 1):  # Few demos have it.
            per_step = read_array(demo, array, Placement((STEPS, name), has_extra_row=True))
        if per_step is not None:
            texts = np.asarray(per_step)
            if any(texts.flat):
                return texts.reshape(len(texts), -1)[:, 0], array.origin
        elif array.named and once is not None:
            texts = once[0].ravel()
            if any(texts[:1]):
                return texts[:1].repeat(steps), array.origin
    text, origin = instruction_of(demo.file, demo.items[()], given)
    return as_texts(text, steps), f"from {origin}" if origin else "empty"


def _attributes_json(demo: Demo) -> str:
    file, parts = demo.file, demo.name.split("/")[1:-1]
    parents = ["/" + "/".join(parts[:end]) for end in range(len(parts) + 1) if demo.name != "/"]
    inside = {"/".join((demo.name.rstrip("/"), *path)) or "/": item for path, item in demo.items.items()}
    items = {name: file.get(file.root, name) for name in parents} | inside
    return json.dumps({name: attributes_of(item) for name, item in items.items() if len(item.attrs)})


def _add_flags(episode: Hdf5Episode) -> None:
    # robomimic's `dones` is true on every step after a success, but RLDS lets only the last be terminal.
    dones = episode.recording.get((STEPS, "dones"))
    has_dones = isinstance(dones, Rows)
    episode.recording = with_flags(episode.recording, not has_dones or bool(np.asarray(dones)[-1:].any()))
    steps = ("first step", "last step", "last step" + ", if dones is set there" * has_dones)
    for flag, step in zip(FLAGS, steps, strict=True):
        episode.origins.setdefault((STEPS, flag), f"filled in: true on the {step}")
