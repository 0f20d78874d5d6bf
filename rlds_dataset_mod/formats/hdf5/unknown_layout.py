"""Refuses a file in no known layout, with the flags that would probably read it."""

from __future__ import annotations

import glob
import re
import shlex
from collections import Counter
from contextlib import suppress
from itertools import islice

import h5py

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.hdf5.file import Hdf5File
from rlds_dataset_mod.formats.hdf5.finding import by_number
from rlds_dataset_mod.formats.hdf5.layouts import is_end_to_end
from rlds_dataset_mod.formats.python.recording import key_of
from rlds_dataset_mod.storage import Location

_NUMBERED = re.compile(r"(.*?)[0-9]+")
_NOT_AN_EPISODE = re.compile("cam|arm|robot|sensor|view", re.IGNORECASE)
_GROUPS_TO_SEARCH = 20
_OWN_FUNCTION = (
    "write a function that reads one episode, and pass it to "
    "rlds_dataset_mod.write_dataset(paths, target_dir, name, load=function)."
)


def unknown_layout(file: Hdf5File, source: Location, pattern: str | None) -> RldsModError:
    if pattern:
        cause = f"has no group that matches --hdf5_episodes={pattern}"
    else:
        cause = (
            "is in none of the known layouts: data/demo_N (robomimic, LIBERO, Isaac Lab), "
            "or action and observations/ (ALOHA)"
        )
    advice = f"If it holds robot episodes, {_OWN_FUNCTION}"
    if is_end_to_end(file):
        advice = f"Its arrays seem to hold many episodes end to end. To cut them apart, {_OWN_FUNCTION}"
    else:
        with suppress(RldsModError):  # A link that may not be followed costs only the guess.
            advice = (
                "Say which groups are episodes and which array is the action. This command is a guess, so "
                f"check it against the tree:\n  {_guessed_command(file, source)}\n"
                f"Where flags are not enough, {_OWN_FUNCTION}"
            )
    return RldsModError(f"{file.location} {cause}. It holds:\n{file.describe_tree()}\n{advice}")


def _guessed_command(file: Hdf5File, source: Location) -> str:
    pattern, episode = _episodes(file)
    series = [
        key_of(path)
        for path, item in file.walk(episode)
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.ndim in (1, 2)
    ]
    flags = [f"--hdf5_episodes={pattern}", f"--hdf5_keys={','.join(_keys(series))}"]
    return shlex.join(["rlds-mod", "convert", str(source), "--target_dir=datasets", *flags])


def _episodes(file: Hdf5File) -> tuple[str, h5py.Group]:
    """The pattern of numbered groups at the top or one level down, or else the whole file; and the first."""
    tops = [name for name in islice(file.root, _GROUPS_TO_SEARCH) if not name.startswith("obs")]
    for parent in ("", *(f"{name}/" for name in tops)):
        if not isinstance(group := file.get(file.root, parent), h5py.Group):
            continue
        matches = [match for name in sorted(group, key=by_number) if (match := _NUMBERED.fullmatch(name))]
        for prefix, _ in Counter(match[1] for match in matches).most_common(1):
            first = file.get(group, next(match[0] for match in matches if match[1] == prefix))
            if isinstance(first, h5py.Group) and not _NOT_AN_EPISODE.search(prefix):
                return glob.escape(parent + prefix) + ("*" if prefix else "[0-9]*"), first
    return "/", file.root


def _keys(series: list[str]) -> list[str]:
    if "joint_action/vector" in series:  # RoboTwin stores positions, and trains on the next as the action.
        return ["action=joint_action/vector[1:]", "observation/state=joint_action/vector"]
    actions = [key for key in series if re.search("action|command|target", key, re.IGNORECASE)]
    states = [key for key in series if re.search("^obs$|qpos|joint|proprio", key) and key not in actions]
    keys = [f"action={actions[0] if actions else 'PATH_OF_THE_ACTION'}"]
    keys += [f"observation/state={key}" for key in states[:1]]
    return keys + ["dones=terminated"] * ("terminated" in series)
