"""Where an export puts each feature."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json, Leaf, dtype_name
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.lerobot.layout import (
    CAMERA_PREFIX,
    MUST_BE_EXACT,
    POSITION_COLUMNS,
    TASK,
    DeclaredFeature,
)
from rlds_dataset_mod.formats.lerobot.rlds_files import RLDS_FOLDER

_INSTRUCTION_NAMES = ("language_instruction", "natural_language_instruction", "instruction", "task")
_MIN_TENSOR_SIDE = 16  # A smaller tensor is taken for a matrix.
_MAX_RANK = 5


@dataclass
class KeyMap:
    features: list[DeclaredFeature] = field(default_factory=list)
    instruction: Leaf | None = None
    extras: list[Leaf] = field(default_factory=list)  # Those that have no place in LeRobot's own files.
    dropped: list[Leaf] = field(default_factory=list)

    def notes(self) -> list[str]:
        lines = [f"{f.leaf.key} -> {f.key} ({f.dtype} {list(f.shape)})" for f in self.features]
        if self.instruction:
            lines.append(f"{self.instruction.key} -> {TASK}")
        lines += (f"{leaf.key} -> {RLDS_FOLDER}/" for leaf in self.extras)
        return ["\n  ".join(["Keys in LeRobot:", *lines])]

    def warnings(self) -> list[str]:
        warnings = [f"{leaf.key} is a {leaf.describe()}, which is not carried over." for leaf in self.dropped]
        if unseen := [f"{leaf.key} ({leaf.describe()})" for leaf in self.extras if leaf.per_step]:
            warnings.append(
                f"LeRobot has no column for {listed(unseen)}. The values are kept in {RLDS_FOLDER}/ for the "
                "way back to RLDS, but lerobot does not read them."
            )
        keys = {feature.key for feature in self.features}
        if lacking := [key for key in ("action", "observation.state") if key not in keys]:
            warnings.append(
                f"the output has no {' and no '.join(lacking)}, which most policies look for. "
                "Mods such as rename_feature can give a feature that name."
            )
        return warnings


def map_keys(
    schema: Schema, uses_video: bool, earlier_keys: Mapping[str, str], task_key: str | None, declared: Json
) -> KeyMap:
    """The features of a LeRobot source keep their `earlier_keys`, and its `task_key` stays the task.

    Those that it `declared` as numbers stay numbers, even if they are shaped as pictures.
    """
    numbers = {key for key, name in earlier_keys.items() if declared[name]["dtype"] not in ("video", "image")}
    key_map = KeyMap(instruction=_instruction(schema, task_key))
    taken = {*POSITION_COLUMNS, TASK}
    for leaf in schema.leaves.values():
        if leaf is key_map.instruction and leaf.per_step and leaf.is_text:
            continue
        if leaf.kind == "opaque":
            key_map.dropped.append(leaf)
        elif stored := _stored_form(leaf, uses_video, leaf.kind == "tensor" and leaf.key in numbers):
            key = earlier_keys.get(leaf.key) or _key(leaf, is_picture=stored[0] in ("video", "image"))
            key = key.replace("/", ".")  # lerobot refuses it, and a camera's key names a folder.
            while key in taken:
                key = f"rlds.{key}"
            taken.add(key)
            key_map.features.append(DeclaredFeature(key, *stored, leaf))
        else:
            key_map.extras.append(leaf)
    return key_map


def _instruction(schema: Schema, task_key: str | None) -> Leaf | None:
    candidates = [
        leaf
        for leaf in schema.leaves.values()
        if (leaf.path[-1] in _INSTRUCTION_NAMES or leaf.key == task_key)
        and len(leaf.levels) == leaf.per_step
        # Language Table stores its text as UTF-8 bytes in integers, padded with zeros.
        and ((leaf.is_text and not leaf.shape) or (leaf.dtype, leaf.shape) == (np.int32, (512,)))
    ]
    if tasks := [leaf for leaf in candidates if leaf.key == task_key]:
        return tasks[0]
    return min(
        candidates,
        key=lambda leaf: (not leaf.is_text, _INSTRUCTION_NAMES.index(leaf.path[-1]), not leaf.per_step),
        default=None,
    )


def _key(leaf: Leaf, is_picture: bool) -> str:
    key = ".".join(leaf.path[1:]).replace("/", ".")
    if is_picture and key.startswith("observation.") and not key.startswith(CAMERA_PREFIX):
        return CAMERA_PREFIX + key.removeprefix("observation.")
    return key


def _stored_form(leaf: Leaf, uses_video: bool, stays_numbers: bool) -> tuple[str, tuple[int, ...]] | None:
    """The dtype and shape to declare, or None if no column can hold the feature."""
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
    if _is_picture(leaf, shape) and not stays_numbers:
        shape = (*shape, 1)[:3]
        is_colour = leaf.dtype == np.uint8 and shape[2] == 3 and not MUST_BE_EXACT.search(leaf.key)
        return "video" if is_colour and uses_video else "image", shape
    if leaf.kind == "tensor" and leaf.is_numeric:
        return dtype_name(leaf.dtype), shape or (1,)
    return None


def _is_picture(leaf: Leaf, shape: tuple[int, ...]) -> bool:
    if len(shape) not in (2, 3) or (leaf.kind == "tensor" and min(shape[:2]) < _MIN_TENSOR_SIDE):
        return False
    channels = (*shape, 1)[2]
    if leaf.dtype == np.uint8 and len(shape) == 3:
        return channels in (1, 3, 4)
    is_named_so = leaf.kind == "image" or bool(MUST_BE_EXACT.search(leaf.key))
    return channels == 1 and is_named_so and leaf.dtype in (np.uint8, np.uint16, np.int32, np.float32)
