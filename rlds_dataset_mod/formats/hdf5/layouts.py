"""Where robomimic, LIBERO and ALOHA files keep their episodes, splits, instructions and rates."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.hdf5.file import Hdf5File
from rlds_dataset_mod.formats.hdf5.finding import by_number

ROBOMIMIC, LIBERO, ALOHA = "robomimic", "LIBERO", "ALOHA"
_INSTRUCTION_NAMES = ("language_instruction", "instruction")
_MAX_MASK_ENTRIES = 10_000_000


@dataclass
class Contents:
    """What a file holds, from its metadata."""

    layout: str
    groups: list[str]  # One for each episode, in order.
    masks: dict[str, list[str]] = field(default_factory=dict)  # The groups that each names.
    fps: float | None = None
    has_instruction: bool = False  # Going by its first episode.
    state_shapes: set[tuple[int, ...]] = field(default_factory=set)  # Of the simulator's `states`.
    left_out: list[str] = field(default_factory=list)


def survey(file: Hdf5File) -> Contents | None:
    """None if the layout is unknown."""
    contents = _survey_demos(file) or _survey_one_episode(file)
    if contents:
        contents.has_instruction = bool(instruction_of(file, file.get(file.root, contents.groups[0])))
    return contents


def _survey_one_episode(file: Hdf5File) -> Contents | None:
    # D4RL and its like have the same names, but many episodes end to end.
    if not isinstance(file.get(file.root, "observations"), h5py.Group) or "terminals" in file.root:
        return None
    if not any(file.get(file.root, path) is not None for path in ("action", "actions", "observations/qpos")):
        return None
    return Contents(ALOHA, ["/"], fps=_rate(file.root.attrs.get("fps")))


def _survey_demos(file: Hdf5File) -> Contents | None:
    data = file.get(file.root, "data")
    if not isinstance(data, h5py.Group):
        return None
    names = sorted((name for name in data if re.fullmatch(r"demo_?[0-9]+", name)), key=by_number)
    if not names:
        return None
    is_libero = "problem_info" in data.attrs or "bddl_file_name" in data.attrs
    settings = _json_attribute(data, "env_args").get("env_kwargs")
    contents = Contents(
        LIBERO if is_libero else ROBOMIMIC,
        [f"/data/{name}" for name in names],
        fps=_rate(settings.get("control_freq")) if isinstance(settings, dict) else None,
        left_out=[f"/{name}" for name in file.root if name not in ("data", "mask")]
        + [f"/data/{name}" for name in sorted(set(data) - set(names))],
    )
    for name in names:
        with suppress(DataError, KeyError):  # Reading that episode reports it, or skips it.
            if isinstance(states := file.get(data, f"{name}/states"), h5py.Dataset) and states.shape:
                contents.state_shapes.add(states.shape[1:])
    masks = file.get(file.root, "mask")
    for name in masks if isinstance(masks, h5py.Group) else ():
        mask = file.get(masks, name)
        if not (isinstance(mask, h5py.Dataset) and mask.ndim == 1 and mask.size <= _MAX_MASK_ENTRIES):
            raise DataError(f"{file.location}: /mask/{name} is not a list of demos' names")
        contents.masks[name] = [f"/data/{_plain(demo)}" for demo in mask[...]]
    return contents


def instruction_of(file: Hdf5File, episode: Any) -> str:
    """Empty if the file has none."""
    if not isinstance(episode, h5py.Group):
        return ""
    data = file.get(file.root, "data") or episode
    found = [
        _json_attribute(episode, "ep_meta").get("lang"),
        *(_first_text(file.get(episode, name)) for name in _INSTRUCTION_NAMES),
        *(_plain(group.attrs.get(name)) for group in (episode, data) for name in _INSTRUCTION_NAMES),
        _json_attribute(data, "problem_info").get("language_instruction"),
    ]
    for text in found:
        if isinstance(text, list) and all(isinstance(word, str) for word in text):
            text = " ".join(text)
        if isinstance(text, str) and text.strip():
            # Some of LIBERO's have quotes around them.
            return re.sub(r'^"([^"]*)"$', r"\1", text.strip())
    return ""


def attributes_of(item: Any) -> Json:
    return {name: _plain(value) for name, value in item.attrs.items()}


def _first_text(item: Any) -> Any:
    if isinstance(item, h5py.Dataset) and h5py.check_string_dtype(item.dtype) and item.size:
        return _plain(item[(0,) * item.ndim])
    return None


def _json_attribute(group: Any, name: str) -> Json:
    with suppress(TypeError, ValueError):
        if isinstance(content := json.loads(_plain(group.attrs.get(name))), dict):
            return content
    return {}


def _rate(value: Any) -> float | None:
    value = _plain(value)
    return float(value) if isinstance(value, int | float) and 0 < value < float("inf") else None


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)
