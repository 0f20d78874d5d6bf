"""Where a fitted mod acts otherwise than in release 0.2.0, which knew neither roles nor aliases.

The results are part of a job's identity, so that no dataset is written half by each method.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import (
    CONTENT_OF_ROLE,
    Picture,
    as_picture,
    is_plainly_mask,
    looks_like_picture,
)
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import is_vector
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.builtin.normalize import Normalize
from rlds_dataset_mod.mods.builtin.pictures import PictureMod
from rlds_dataset_mod.mods.builtin.resize import ResizeAndJpegEncode
from rlds_dataset_mod.mods.stages import Stage
from rlds_dataset_mod.mods.step_filter import StepFilter


def corrected_keys(stage: Stage) -> set[str]:
    """The features that `stage` treats differently."""
    if not stage.is_fast or stage.chosen.follows_first_release:
        return set()
    mod, schema = stage.mod, stage.mod._input
    bare = schema.replace(*(leaf.replace(role=None, alias=None) for leaf in schema.leaves.values()))
    keys = set(_named_by_alias([stage.chosen.arguments, getattr(mod, "KEYS", ())], schema, bare))
    if isinstance(mod, PictureMod) and any(map(_is_other_picture, schema.leaves.values())):
        earlier = copy.copy(stage.chosen.mod)
        earlier._other_picture_rule = _as_picture
        with suppress(RldsModError):  # Then that release began no such job.
            before, now = _treatments(earlier._prepared(bare)), _treatments(mod)
            keys |= {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}
    if isinstance(mod, StepFilter) and mod.carry:
        for name, by_role in (("reward", mod._reward_leaves), ("is_terminal", mod._done_leaves)):
            by_name = {leaf.key for leaf in schema.leaves_under(("steps", name)) if is_vector(leaf)}
            keys |= by_name ^ {leaf.key for leaf in by_role}
    if isinstance(mod, Normalize) and not mod._section:
        scaled = (leaf for scaling in mod._scalings for leaf in scaling.leaves if leaf.role)
        keys |= {leaf.key for leaf in scaled if (leaf.role == "action") != leaf.path[1].startswith("action")}
    return keys


def _named_by_alias(value: object, schema: Schema, bare: Schema) -> Iterator[str]:
    if isinstance(value, str):
        with suppress(RldsModError):
            yield from (leaf.key for leaf in schema.find(value) if not bare.find(value))
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _named_by_alias(item, schema, bare)
            if "." in str(name):  # Unlike the name of a parameter.
                yield from _named_by_alias(name, schema, bare)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named_by_alias(item, schema, bare)


def _is_other_picture(leaf: Leaf) -> bool:
    bare = leaf.replace(role=None)
    return _as_picture(bare) != as_picture(leaf) or looks_like_picture(bare) != looks_like_picture(leaf)


def _treatments(mod: PictureMod) -> dict[str, object]:
    """Only the resize also edits a picture by what it shows."""
    resamples = isinstance(mod, ResizeAndJpegEncode)
    return {leaf.key: resamples and mod._pictures[leaf.key] for leaf, _ in mod._targets}


def _as_picture(leaf: Leaf) -> Picture | None:
    """A role here comes from the mod's own `roles`."""
    if (picture := as_picture(leaf)) is None or leaf.role in CONTENT_OF_ROLE:
        return picture
    channels = leaf.shape[picture.row_axis + 2 :]
    if is_plainly_mask(leaf, channels in ((), (1,))):
        return Picture("mask", picture.row_axis)
    is_depth = "depth" in leaf.key.lower() or leaf.dtype not in (np.uint8, np.uint16)
    if (leaf.dtype, channels) == (np.uint8, (3,)):
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", leaf.key)}
        is_depth = "depth" in words and not words & {"rgb", "bgr", "color", "colour"}
    return Picture("depth" if is_depth else "colour", picture.row_axis)
