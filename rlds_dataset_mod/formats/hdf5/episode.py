"""One group of an HDF5 file as a Recording under the keys of RLDS."""

from __future__ import annotations

import json
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import h5py
import numpy as np

from rlds_dataset_mod.episodes.leaf import STRING, Path
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.hdf5.file import Hdf5File
from rlds_dataset_mod.formats.hdf5.layouts import attributes_of, instruction_of
from rlds_dataset_mod.formats.hdf5.values import Rows, can_hold, single_value, step_values
from rlds_dataset_mod.formats.python.recording import FLAGS, STEPS, Recording, count_steps, with_flags

METADATA = "episode_metadata"
INSTRUCTION, STATES = (STEPS, "language_instruction"), (STEPS, "states")
_NEW_NAMES = {
    "actions": "action",
    "rewards": "reward",
    "obs": "observation",
    "observations": "observation",
    "next_obs": "next_observation",
}
_ALWAYS_PER_STEP = {*_NEW_NAMES.values(), "states", "dones"}
# ALOHA's lengths of its JPEGs are in the order of recording, which the file does not keep.
_NOT_NEEDED = ("compress_len",)


@dataclass
class Hdf5Episode:
    recording: Recording = field(default_factory=dict)
    origins: dict[Path, str] = field(default_factory=dict)  # Where each key's values come from, in words.
    sizes: dict[str, int] = field(default_factory=dict)  # Stored bytes by key.
    unusable: list[str] = field(default_factory=list)
    unread: dict[str, Rows] = field(default_factory=dict)  # By their paths in the file.

    def release_file(self, reopen: Callable[[str], Any]) -> None:
        """`reopen` gives the dataset at a path, whenever its values are needed after this."""
        for path, rows in self.unread.items():
            rows.release(partial(reopen, path))


def read_episode(
    file: Hdf5File, group_name: str, file_path: str, instruction: str, known: Container[Path] = ()
) -> Hdf5Episode:
    """Reads no frame. `known` are the first episode's keys, and `instruction` is for a file that has none."""
    group = file.get(file.root, group_name)
    if not isinstance(group, h5py.Group):
        raise DataError(f"{group_name} is not a group")
    items = dict(file.walk(group))
    episode, datasets = Hdf5Episode(), {}
    for path, item in items.items():
        if isinstance(item, h5py.Dataset) and path != _NOT_NEEDED:
            if can_hold(item):
                datasets[path] = item
            else:
                episode.unusable.append("/".join(path))
    names = {old: new for old, new in _NEW_NAMES.items() if (new,) not in items}
    renamed = {path: (names.get(path[0], path[0]), *path[1:]) for path in datasets}
    lengths = {item.shape[:1] for path, item in datasets.items() if renamed[path][0] in _ALWAYS_PER_STEP}
    for path, dataset in datasets.items():
        per_step, once = (STEPS, *renamed[path]), (METADATA, *renamed[path])
        if per_step in known or once in known:
            is_per_step = per_step in known
        else:
            is_usual = per_step[1] in _ALWAYS_PER_STEP
            is_per_step = dataset.ndim and (is_usual or dataset.shape[:1] in lengths)
        key = per_step if is_per_step else once
        if key in episode.recording:
            raise DataError(f"{dataset.name} and another dataset would both become {'/'.join(key)}")
        episode.recording[key] = (step_values if is_per_step else single_value)(dataset, file.location)
        if isinstance(rows := episode.recording[key], Rows):
            episode.unread["/".join((group_name, *path))] = rows
        episode.origins[key] = f"from {'/'.join(path)}"
        episode.sizes["/".join(key)] = dataset.id.get_storage_size()

    own_instruction = instruction_of(file, group)
    above = {name: file.get(file.root, name) for name in ("/", "/data") if group_name != "/"}
    inside = {"/".join((group_name.rstrip("/"), *path)) or "/": item for path, item in items.items()}
    attributes = {name: attributes_of(item) for name, item in (above | inside).items() if len(item.attrs)}
    added = {
        INSTRUCTION: (
            _texts(own_instruction or instruction, count_steps(episode.recording)),
            "from the file" if own_instruction else "from --instruction" if instruction else "empty",
        ),
        (METADATA, "file_path"): (_texts(file_path), "the episode's file"),
        (METADATA, "group"): (_texts(group_name), "its group in the file"),
        (METADATA, "attributes"): (_texts(json.dumps(attributes)), "the HDF5 attributes, as JSON"),
    }
    for key, (values, origin) in added.items():
        episode.recording.setdefault(key, values)
        episode.origins.setdefault(key, origin)
    _add_flags(episode)
    return episode


def _add_flags(episode: Hdf5Episode) -> None:
    # robomimic's `dones` is true on every step after a success, but RLDS lets only the last be terminal.
    dones = episode.recording.get((STEPS, "dones"))
    has_dones = isinstance(dones, Rows)
    episode.recording = with_flags(episode.recording, not has_dones or bool(np.asarray(dones)[-1:].any()))
    steps = ("first step", "last step", "last step" + ", if dones is set there" * has_dones)
    for flag, step in zip(FLAGS, steps, strict=True):
        episode.origins.setdefault((STEPS, flag), f"filled in: true on the {step}")


def _texts(text: str, count: int = 1) -> np.ndarray:
    return np.array([text.encode(errors="surrogateescape")] * count, STRING)
