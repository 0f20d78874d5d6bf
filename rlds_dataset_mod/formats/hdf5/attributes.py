"""What HDF5 attributes say: as JSON, and about the rate, the robot and the names of dimensions."""

from __future__ import annotations

import json
from contextlib import suppress

import h5py
import numpy as np

from rlds_dataset_mod.episodes.leaf import Json


def plain(value: object) -> object:
    """As JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def attributes_of(item: h5py.HLObject) -> Json:
    return {name: plain(value) for name, value in item.attrs.items()}


def json_attribute(group: h5py.Group, name: str) -> Json:
    """Empty unless the attribute is the text of a JSON object."""
    with suppress(ValueError):
        return _as_dict(json.loads(str(plain(group.attrs.get(name)))))
    return {}


def rate_of(group: h5py.Group) -> float | None:
    simulator = _as_dict(json_attribute(group, "env_args").get("sim_args"))
    # Isaac Lab acts once in every `decimation` steps of its physics, each of which lasts `dt` seconds.
    seconds = _positive(_positive(simulator.get("dt")) * _positive(simulator.get("decimation")))
    return (
        _positive(_robosuite_settings(group).get("control_freq"))
        or _positive(seconds and round(1 / seconds, 6))
        or _positive(plain(group.attrs.get("fps")))
        or None
    )


def robot_of(group: h5py.Group) -> str | None:
    robots = _robosuite_settings(group).get("robots")
    return "+".join(_texts(robots or plain(group.attrs.get("robot_type")))) or None


def dimension_names(dataset: h5py.Dataset) -> tuple[str, ...]:
    return _texts(plain(dataset.attrs.get("names"))) or _texts(plain(dataset.attrs.get("joint_names")))


def _robosuite_settings(group: h5py.Group) -> Json:
    """robomimic moves them to `env_args` from `env_info`, where robosuite's own recorder puts them."""
    return _as_dict(json_attribute(group, "env_args").get("env_kwargs")) or json_attribute(group, "env_info")


def _texts(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(map(str, items)) if all(isinstance(item, str) for item in items) else ()


def _as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _positive(value: object) -> float:
    """Zero for anything else."""
    return float(value) if isinstance(value, int | float) and 0 < value < 1e100 else 0.0
