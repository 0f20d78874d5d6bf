"""GR00T's meta/modality.json, which names the groups of numbers, the cameras and the texts."""

from __future__ import annotations

from collections.abc import Callable

from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot.layout import (
    ANNOTATION_PREFIX,
    CAMERA_PREFIX,
    MODALITY_FILE,
    POSITION_COLUMNS,
)
from rlds_dataset_mod.formats.lerobot.writing.export import Export
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import read_json

_VECTORS = {"state": "observation.state", "action": "action"}


def new_modality(export: Export) -> Json:
    """Nothing tells which numbers are a gripper's, so each vector is one group."""
    vectors = {f.key: {"start": 0, "end": f.shape[0]} for f in export.keys.features if len(f.shape) == 1}
    annotations: Json = {key.removeprefix(ANNOTATION_PREFIX): {} for key in export.annotations}
    return {
        **{name: {name: vectors[key]} if key in vectors else {} for name, key in _VECTORS.items()},
        "video": {f.key.removeprefix(CAMERA_PREFIX): {"original_key": f.key} for f in export.cameras},
        "annotation": {"human.task_description": {"original_key": "task_index"}} | annotations,
    }


def corrected_modality(file: Location, export: Export, warn: Callable[[str], None]) -> Json | None:
    """None if the source's file is still right, or cannot be understood."""
    try:
        stored = read_json(file)
        modality, lost = dict(stored), list[str]()
        for section in (name for name in (*_VECTORS, "video", "annotation") if stored.get(name)):
            entries = {
                name: _corrected(section, name, entry, export) for name, entry in stored[section].items()
            }
            lost += (f"{section}.{name}" for name, entry in entries.items() if entry is None)
            modality[section] = {name: entry for name, entry in entries.items() if entry is not None}
    except (RldsModError, AttributeError, KeyError, TypeError):
        warn(f"{file} is not as GR00T describes it, and is copied without a check against the mods.")
        return None
    if lost:
        whole = new_modality(export)
        modality |= {section: whole[section] for section in _VECTORS if modality.get(section) == {}}
        warn(f"{MODALITY_FILE} loses {listed(lost)}, whose values are gone or can no longer be told apart.")
    return None if modality == stored else modality


def _corrected(section: str, name: str, entry: Json, export: Export) -> Json | None:
    usual_key = _VECTORS.get(section) or (ANNOTATION_PREFIX + name if section == "annotation" else name)
    old_key = entry.get("original_key") or usual_key
    if (
        export.original is None
        or old_key in POSITION_COLUMNS
        or old_key not in export.original.info["features"]
    ):
        return entry
    for feature in export.keys.features:
        source = export.original.features.get(feature.leaf.key)
        if source and source.key == old_key and (section != "video" or feature.dtype == "video"):
            moved = entry if feature.key == old_key else entry | {"original_key": feature.key}
            return _at_new_place(moved, source.leaf, feature.leaf) if section in _VECTORS else moved
    return None


def _at_new_place(group: Json, old: Leaf, new: Leaf) -> Json | None:
    if old.shape == new.shape and (old.names == new.names or not (old.names and new.names)):
        return group
    wanted, names = (old.names or ())[group["start"] : group["end"]], new.names or ()
    for start in range(len(names) if wanted else 0):
        if names[start : start + len(wanted)] == wanted:
            return group | {"start": start, "end": start + len(wanted)}
    return None
