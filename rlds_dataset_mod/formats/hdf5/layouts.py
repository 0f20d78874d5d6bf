"""Which groups of a file are episodes, in the layouts of robomimic, LIBERO and ALOHA or in the user's own."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import h5py

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.hdf5.attributes import json_attribute, plain, rate_of, robot_of
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.hdf5.finding import by_number
from rlds_dataset_mod.formats.hdf5.instructions import instruction_of, libero_task

ROBOMIMIC, ISAAC_LAB, ALOHA, OWN = "robomimic", "Isaac Lab", "ALOHA", "your flags"
LIBERO, REGENERATED_LIBERO = "LIBERO", "LIBERO as OpenVLA regenerates it"
_MAX_MASK_ENTRIES = 10_000_000


@dataclass
class Contents:
    """What a file holds, from its metadata."""

    layout: str
    groups: list[str]  # One for each episode, in order.
    masks: dict[str, list[str]] = field(default_factory=dict)  # The groups that each names.
    fps: float | None = None
    robot: str | None = None
    instruction_origin: str = ""  # Going by its first episode.
    state_shapes: set[tuple[int, ...]] = field(default_factory=set)  # Of the simulator's `states`.
    left_out: list[str] = field(default_factory=list)
    # By group. Equal for episodes whose attributes have the same names and types.
    forms: dict[str, int] = field(default_factory=dict)


def survey(file: Hdf5File, pattern: str | None, instruction: str) -> Contents | None:
    """None if the layout is unknown, or no group matches the `pattern` of --hdf5_episodes."""
    groups = _matching(file, pattern) if pattern else _known_groups(file)
    if not groups:
        return None
    data, first = file.get(file.root, "data"), file.get(file.root, groups[0])
    is_in_data = all(group.startswith("/data/") for group in groups)
    holder = data if is_in_data else file.root
    contents = Contents(OWN if pattern else ALOHA, groups, fps=rate_of(holder), robot=robot_of(holder))
    if isinstance(first, h5py.Group):
        contents.instruction_origin = instruction_of(file, first, instruction).origin
    for group in groups:
        with suppress(DataError), damage_reported(group):  # Reading that episode reports it, or skips it.
            if isinstance(episode := file.get(file.root, group), h5py.Group):
                contents.forms[group] = _form(episode)
                states = file.get(episode, "states")
                if group != "/" and isinstance(states, h5py.Dataset) and states.shape:
                    contents.state_shapes.add(states.shape[1:])
    if groups == ["/"]:
        return contents
    if is_in_data:
        contents.masks = _masks(file)
    if not pattern:
        contents.layout = _writer_of_demos(file, data, first)
    contents.left_out = _outside(file, [*groups, *["/mask"] * is_in_data])
    return contents


def _form(episode: h5py.Group) -> int:
    """With the number of its members, so that an empty episode does not stand for one that has steps."""
    attributes = ((name, episode.attrs.get_id(name)) for name in episode.attrs)
    types = frozenset(
        (name, a.shape == (), a.dtype.kind in "biuf" and a.dtype.name) for name, a in attributes
    )
    return hash((len(episode), types))


def holds_no_demos(file: Hdf5File) -> bool:
    """As a recorder leaves a file when no episode was saved."""
    data = file.get(file.root, "data")
    is_empty = isinstance(data, h5py.Group) and not len(data)
    return not set(file.root) - ({"data", "mask"} if is_empty else set())


def is_end_to_end(file: Hdf5File) -> bool:
    """D4RL and its like have the names of one episode, but hold many in each array."""
    return "terminals" in file.root


def _known_groups(file: Hdf5File) -> list[str]:
    if isinstance(data := file.get(file.root, "data"), h5py.Group):
        names = sorted((name for name in data if re.fullmatch(r"demo_?[0-9]+", name)), key=by_number)
        if names:
            return [f"/data/{name}" for name in names]
    if not isinstance(file.get(file.root, "observations"), h5py.Group) or is_end_to_end(file):
        return []
    paths = ("action", "actions", "observations/qpos")
    return ["/"] if any(file.get(file.root, path) is not None for path in paths) else []


def _matching(file: Hdf5File, pattern: str) -> list[str]:
    paths = [""]
    for part in filter(None, pattern.split("/")):
        paths = [
            f"{path}/{name}"
            for path in paths
            for name in sorted(file.get(file.root, path), key=by_number)
            if fnmatchcase(name, part) and isinstance(file.get(file.root, f"{path}/{name}"), h5py.Group)
        ]
    return [path or "/" for path in paths]


def _writer_of_demos(file: Hdf5File, data: h5py.Group, first: h5py.HLObject) -> str:
    if "problem_info" in data.attrs or "bddl_file_name" in data.attrs:
        return LIBERO
    if not len(data.attrs) and libero_task(file, first):
        return REGENERATED_LIBERO
    settings = json_attribute(data, "env_args")
    is_isaac = "sim_args" in settings or str(settings.get("env_name")).startswith("Isaac-")
    return ISAAC_LAB if is_isaac else ROBOMIMIC


def _outside(file: Hdf5File, used: list[str]) -> list[str]:
    """What lies beside the `used` groups, or beside the groups that lead to them."""
    parents = {path[:end] for path in used for end, letter in enumerate(path) if letter == "/"}
    found = {f"{parent}/{name}" for parent in parents for name in file.get(file.root, parent)}
    return sorted(found - parents - set(used))


def _masks(file: Hdf5File) -> dict[str, list[str]]:
    group, masks = file.get(file.root, "mask"), {}
    for name in group if isinstance(group, h5py.Group) else ():
        mask = file.get(group, name)
        if not (isinstance(mask, h5py.Dataset) and mask.ndim == 1 and mask.size <= _MAX_MASK_ENTRIES):
            raise DataError(f"{file.location}: /mask/{name} is not a list of demos' names")
        masks[name] = [f"/data/{plain(demo)}" for demo in mask[...]]
    return masks
