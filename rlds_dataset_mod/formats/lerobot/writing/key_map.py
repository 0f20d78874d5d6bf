"""Where an export puts each feature."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, dtype_name
from rlds_dataset_mod.episodes.pictures import must_be_exact
from rlds_dataset_mod.episodes.roles import leaves_with_role, with_guessed_roles
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot.layout import (
    ANNOTATION_PREFIX,
    CAMERA_PREFIX,
    POSITION_COLUMNS,
    TASK,
    V3,
    VECTOR_KEYS,
    DeclaredFeature,
)
from rlds_dataset_mod.formats.lerobot.rlds_files import RLDS_FOLDER
from rlds_dataset_mod.formats.lerobot.writing.original import Original, SourceFeature

_MIN_TENSOR_SIDE = 16  # A smaller tensor is taken for a matrix.
_MAX_RANK = 5
_PICTURES = ("video", "image")


@dataclass
class KeyMap:
    features: list[DeclaredFeature] = field(default_factory=list)
    instruction: Leaf | None = None
    extras: list[Leaf] = field(default_factory=list)  # Those that have no place in LeRobot's own files.
    dropped: list[Leaf] = field(default_factory=list)
    derived: list[Leaf] = field(default_factory=list)  # Those that reading the output will add again.

    def notes(self) -> list[str]:
        lines = [f"{f.leaf.key} -> {f.key} ({f.dtype} {list(f.shape)})" for f in self.features]
        if self.instruction:
            lines.append(f"{self.instruction.key} -> {TASK}")
        lines += (f"{leaf.key} -> {RLDS_FOLDER}/" for leaf in self.extras)
        if self.derived:
            lines.append(f"{listed(leaf.key for leaf in self.derived)} are not stored, as in the source")
        return ["\n  ".join(["Keys in LeRobot:", *lines])]

    def warnings(self) -> list[str]:
        warnings = [f"{leaf.key} is a {leaf.describe()}, which is not carried over." for leaf in self.dropped]
        if unseen := [f"{leaf.key} ({leaf.describe()})" for leaf in self.extras if leaf.per_step]:
            warnings.append(
                f"LeRobot has no column for {listed(unseen)}. The values are kept in {RLDS_FOLDER}/ for the "
                "way back to RLDS, but lerobot does not read them."
            )
        keys = {feature.key for feature in self.features}
        if lacking := [key for key in VECTOR_KEYS if key not in keys]:
            actions = [f.leaf.key.removeprefix("steps/") for f in self.features if f.leaf.role == "action"]
            example = f", as in rename_feature({actions[0]!r}, 'action')" if len(actions) == 1 else ""
            warnings.append(
                f"the output has no {' and no '.join(lacking)}, which most policies look for. "
                f"A mod can give a feature that name{example * ('action' in lacking)}."
            )
        return warnings


def map_keys(schema: Schema, version: str, video: str | None, original: Original | None) -> KeyMap:
    """`video` is the flag's value. What it does not decide stays as it is in the `original`."""
    schema = with_guessed_roles(schema)
    stored = original.features if original else {}
    key_map = KeyMap(instruction=_instruction(schema, original))
    had_video = any(source.declaration["dtype"] == "video" for source in stored.values())
    uses_video = video != "none" and bool(video or had_video or not original)
    taken = {*POSITION_COLUMNS, TASK}
    for leaf in schema.leaves.values():
        source = stored.get(leaf.key)
        if leaf == key_map.instruction and leaf.per_step and leaf.is_text and not source:
            continue
        if original and leaf.key in original.derived_keys:
            key_map.derived.append(leaf)
        elif leaf.kind == "opaque":
            key_map.dropped.append(leaf)
        elif form := _stored_form(leaf, source):
            dtype, shape = form
            key = source.key if source and source.leaf.key == leaf.key else _key(leaf, dtype == "image")
            key = key.replace("/", ".")  # lerobot refuses it, and a camera's key names a folder.
            while key in taken:
                key = f"rlds.{key}"
            taken.add(key)
            if dtype == "image" and uses_video and _becomes_video(leaf, source, video, version):
                dtype = "video"
            elif dtype == "string" and key.startswith(ANNOTATION_PREFIX):
                # GR00T looks these up in the table of tasks.
                stated = source.declaration["dtype"] if source else None
                dtype = stated if stated in ("string", "int32") else "int64"
            key_map.features.append(DeclaredFeature(key, dtype, shape, leaf))
        else:
            key_map.extras.append(leaf)
    return key_map


def _instruction(schema: Schema, original: Original | None) -> Leaf | None:
    """A LeRobot source's tasks stay the tasks, unless the user gives another feature that role."""
    found = [leaf for leaf in leaves_with_role(schema, "instruction") if leaf.shape != (1,)]
    tasks = schema.leaves.get(original.task_key or "") if original else None
    if tasks and tasks.is_text and not tasks.shape and all(leaf.role_is_guess for leaf in found):
        return tasks
    return found[0] if found else None


def _key(leaf: Leaf, is_picture: bool) -> str:
    key = ".".join(leaf.path[1:]).replace("/", ".")
    if is_picture and key.startswith("observation.") and not key.startswith(CAMERA_PREFIX):
        return CAMERA_PREFIX + key.removeprefix("observation.")
    return key


def _stored_form(leaf: Leaf, source: SourceFeature | None) -> tuple[str, tuple[int, ...]] | None:
    """The dtype and shape of a column, or None if no column can hold the feature."""
    if not leaf.per_step or len(leaf.levels) > 1 or len(leaf.path) < 2 or leaf.is_optional:
        return None
    if leaf.kind == "image" and None in leaf.shape:
        raise RldsModError(
            f"{leaf.key} is {leaf.describe()}, and LeRobot needs pictures of one declared size. "
            "Add --mods=resize_and_jpeg_encode, or leave it out with drop_features."
        )
    shape = tuple(side for side in leaf.shape if side)
    if shape != leaf.shape or len(shape) > _MAX_RANK:
        return None
    if leaf.is_text:
        return ("string", (1,)) if shape in ((), (1,)) else None
    was_picture = source and source.declaration["dtype"] in _PICTURES
    stays_numbers = source and not was_picture and leaf.kind == "tensor"
    if (source and was_picture and _has_samples_of(leaf, source)) or (
        _is_picture(leaf, shape) and not stays_numbers
    ):
        return "image", (*shape, 1)[:3]
    if leaf.kind == "tensor" and leaf.is_numeric:
        return dtype_name(leaf.dtype), shape or (1,)
    return None


def _has_samples_of(leaf: Leaf, source: SourceFeature) -> bool:
    """Whether at most its height and width have changed."""
    old = source.leaf
    return (leaf.dtype, len(leaf.shape), leaf.shape[2:]) == (old.dtype, len(old.shape), old.shape[2:])


def _is_picture(leaf: Leaf, shape: tuple[int, ...]) -> bool:
    if len(shape) not in (2, 3) or (leaf.kind == "tensor" and min(shape[:2]) < _MIN_TENSOR_SIDE):
        return False
    channels = (*shape, 1)[2]
    if leaf.dtype == np.uint8 and len(shape) == 3:
        return channels in (1, 3, 4) and (leaf.kind == "image" or leaf.role != "none")
    is_known_as_one = leaf.kind == "image" or leaf.role in ("depth", "mask")
    return channels == 1 and is_known_as_one and leaf.dtype in (np.uint8, np.uint16, np.int32, np.float32)


def is_colour(picture: Leaf) -> bool:
    """Whether the usual lossy video can hold it."""
    return picture.dtype == np.uint8 and picture.shape[2:] == (3,) and not must_be_exact(picture)


def _becomes_video(leaf: Leaf, source: SourceFeature | None, video: str | None, version: str) -> bool:
    if source is None or (video and is_colour(leaf)):
        return is_colour(leaf)
    info = source.declaration.get("info") or {}
    # lerobot reads its own depth videos only from version 3.0 on.
    is_readable = version == V3 or not ("video.depth_min" in info or info.get("video.pix_fmt") == "gray12le")
    return source.declaration["dtype"] == "video" and _has_samples_of(leaf, source) and is_readable
