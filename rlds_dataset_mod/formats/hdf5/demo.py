"""The arrays of one episode's group under the names of RLDS, before any of their values is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import h5py
import numpy as np
import xxhash

from rlds_dataset_mod.episodes.leaf import STRING, Path
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.hdf5.attributes import plain
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.hdf5.instructions import INSTRUCTION_NAMES
from rlds_dataset_mod.formats.hdf5.keys import NamedKey
from rlds_dataset_mod.formats.hdf5.values import as_texts, can_hold
from rlds_dataset_mod.formats.python.recording import key_of

ACTION = "action"
_NEW_NAMES = {
    "actions": ACTION,
    "rewards": "reward",
    "obs": "observation",
    "observations": "observation",
    "next_obs": "next_observation",
}
_USUALLY_PER_STEP = {*_NEW_NAMES.values(), "states", "dones"}
# ALOHA's lengths of its JPEGs are in the order of recording, which the file does not keep.
_NOT_NEEDED = ("compress_len",)
# These describe the file or the simulator, or are read in another way, or have a name that is taken.
_ATTRIBUTES_FOR_JSON_ONLY = {
    *("num_samples", "model_file", "ep_meta", "sim", "compress", "fps", "robot_type"),
    *("file_path", "group", "attributes"),
    *INSTRUCTION_NAMES,
}
# What an episode's id is made of. Other values here would give every episode another id.
_FINGERPRINT_ARRAYS, _FINGERPRINT_ROWS, _FINGERPRINT_ROW_BYTES = 4, 1000, 4096


class Array(NamedTuple):
    """A dataset, or the value of a scalar attribute."""

    values: h5py.Dataset | np.ndarray
    stored: Path
    named: NamedKey | None = None

    @property
    def is_attribute(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def is_text(self) -> bool:
        return self.dtype == STRING and (
            self.is_attribute or bool(h5py.check_string_dtype(self.values.dtype))
        )

    @property
    def first_row(self) -> int:
        return self.named.first_row if self.named else 0

    @property
    def rows(self) -> int | None:
        """None for a single value."""
        return max(self.values.shape[0] - self.first_row, 0) if self.values.ndim else None

    @property
    def dtype(self) -> np.dtype:
        dtype = self.values.dtype
        return np.dtype(dtype.name) if dtype.kind in "biuf" else STRING

    def shape(self, per_step: bool) -> tuple[int, ...]:
        """That of one value of its feature."""
        return tuple(self.values.shape[per_step:])

    @property
    def origin(self) -> str:
        start = f"[{self.first_row}:]" if self.first_row else ""
        return f"from {'the attribute ' * self.is_attribute}{key_of(self.stored)}{start}"


@dataclass(frozen=True)
class Demo:
    file: Hdf5File
    name: str  # Its group's path in the file.
    items: dict[Path, h5py.HLObject]  # Its group, and everything under that.
    arrays: dict[Path, Array]  # By their features' names, less `steps` or `episode_metadata`.
    unusable: list[str]  # The datasets that RLDS cannot hold.

    def step_lengths(self) -> list[int]:
        """Those of the arrays whose names say that they have a row for each step; the action's first."""
        names = sorted(filter(is_usually_per_step, self.arrays), key=lambda name: name[0] != ACTION)
        return [rows for name in names if (rows := self.arrays[name].rows) is not None]

    def count_steps(self) -> int:
        """As many as it has actions."""
        lengths = self.step_lengths()
        if lengths and any(name[0] == ACTION for name in self.arrays):
            return lengths[0]
        return Counter(lengths).most_common(1)[0][0] if lengths else 0


def is_usually_per_step(name: Path) -> bool:
    return name[0] in _USUALLY_PER_STEP


def open_demo(file: Hdf5File, group_name: str, keys: Sequence[NamedKey]) -> Demo:
    group = file.get(file.root, group_name)
    if not isinstance(group, h5py.Group):
        raise DataError(f"{group_name} is not a group")
    items = dict(file.walk(group))
    datasets = {path: item for path, item in items.items() if isinstance(item, h5py.Dataset)}
    usable = {path: item for path, item in datasets.items() if can_hold(item)}
    demo = Demo(file, group_name, items, {}, [key_of(path) for path in datasets if path not in usable])
    taken = {*items, *(key.name for key in keys)}
    nested = {key.name[0] for key in keys}  # A dataset called `obs` cannot become one of these dicts.
    new_names = {
        old: new
        for old, new in _NEW_NAMES.items()
        if (new,) not in taken and not (new in nested and (old,) in datasets)
    }
    for path, values in (_scalar_attributes(group, keys) | usable).items():
        named = [key for key in keys if path[: len(key.stored)] == key.stored]
        for key in named:
            _add(demo, (*key.name, *path[len(key.stored) :]), Array(values, path, key))
        if named or path == _NOT_NEEDED:
            continue
        if path in usable:
            _add(demo, (new_names.get(path[0], path[0]), *path[1:]), Array(values, path))
        elif path not in taken and not is_usually_per_step(path):
            demo.arrays[path] = Array(values, path)
    return demo


def fingerprint(items: dict[Path, h5py.HLObject]) -> int:
    """Tells recordings apart by the start of a few small arrays, whatever features are made of them."""
    hasher, left = xxhash.xxh3_64(), _FINGERPRINT_ARRAYS
    for path in sorted(items, key=lambda path: (not key_of(path).startswith(ACTION), path)):
        item = items[path]
        if not (isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.ndim and item.size):
            continue
        if item.nbytes // len(item) <= _FINGERPRINT_ROW_BYTES:
            with suppress(DataError), damage_reported(item.name):  # A job may not need this array.
                hasher.update(item[:_FINGERPRINT_ROWS].tobytes())
            if not (left := left - 1):
                break
    return hasher.intdigest()


def _add(demo: Demo, name: Path, array: Array) -> None:
    if (other := demo.arrays.setdefault(name, array)) is array:
        return
    clash = f"{key_of(other.stored)} and {key_of(array.stored)} would both become {key_of(name)}"
    raise RldsModError(f"{demo.file.location}: {clash}. Give one of them another name with --hdf5_keys.")


def _scalar_attributes(group: h5py.Group, keys: Sequence[NamedKey]) -> dict[Path, np.ndarray]:
    found: dict[Path, np.ndarray] = {}
    for name in group.attrs:
        if "/" in name or (name in _ATTRIBUTES_FOR_JSON_ONLY and all(key.stored != (name,) for key in keys)):
            continue
        value = group.attrs[name]
        if isinstance(value, str | bytes):
            found[(name,)] = as_texts(str(plain(value))).reshape(())
        elif isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            found[(name,)] = np.asarray(value)
    return found
