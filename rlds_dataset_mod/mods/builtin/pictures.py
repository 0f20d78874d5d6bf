"""Which features are pictures, and of what.

Decided from path, shape and dtype wherever possible, because `mod_dataset` sees nothing else.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Path, Shape
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import Keys, ValueMod, as_patterns

MIN_SIDE = 64
_MIN_SIDE_WITH_EVIDENCE = 8
_MAX_STACKED_CHANNELS = 32
_MASK_WORD = re.compile(r"(^|[^a-z])seg(s|m|map)?([^a-z]|$)|segment(ation|s?([^a-z]|$))|masks?([^a-z]|$)")
_LABEL_WORD = re.compile(r"semantic|instance|label")

Role = Literal["colour", "depth", "mask"]


@dataclass(frozen=True)
class Picture:
    """`row_axis` is the axis of the height; the width follows it, and any axes before it stack frames."""

    role: Role
    row_axis: int

    def size(self, shape: Shape) -> Shape:
        return shape[self.row_axis : self.row_axis + 2]

    def with_size(self, shape: Shape, size: Shape) -> Shape:
        return (*shape[: self.row_axis], *size, *shape[self.row_axis + 2 :])


def observation_path(schema: Schema) -> Path:
    return ("steps", "observation") if schema.is_rlds else ()


def as_picture(leaf: Leaf) -> Picture | None:
    """How `leaf` would be read as a picture if the user asked for that; None if it cannot be."""
    if not leaf.is_numeric or len(leaf.shape) < 2:
        return None
    *outer, last = leaf.shape
    is_wide = all(side is None or side >= MIN_SIDE for side in outer[-2:])
    has_channels = leaf.kind == "image" or (
        len(outer) >= 2 and last is not None and last <= (_MAX_STACKED_CHANNELS if is_wide else 4)
    )
    name = leaf.key.lower()
    is_plane = not has_channels or last == 1
    role: Role = "colour"
    if _MASK_WORD.search(name) or leaf.dtype == bool or leaf.spec.get("image", {}).get("useColormap"):
        role = "mask"
    elif "depth" in name or leaf.dtype not in (np.uint8, np.uint16):
        role = "depth"
    if _LABEL_WORD.search(name) and "depth" not in name and is_plane and leaf.dtype.kind in "iu":
        role = "mask"
    return Picture(role, len(leaf.shape) - 2 - has_channels)


def looks_like_picture(leaf: Leaf) -> bool:
    """True for cameras, depth maps and masks; false for point clouds, optical flow and matrices."""
    picture = as_picture(leaf)
    if picture is None or leaf.kind == "image":
        return picture is not None
    size, channels = picture.size(leaf.shape), leaf.shape[picture.row_axis + 2 :]
    is_depth = "depth" in leaf.key.lower()
    least = _MIN_SIDE_WITH_EVIDENCE if channels or is_depth else MIN_SIDE
    if (leaf.dtype, channels) == (np.uint8, (3,)):
        least = 1
    if size != (None, None) and not all(side is not None and side >= least for side in size):
        return False
    if is_depth or picture.role == "mask" or leaf.dtype == np.uint8:
        return True
    # What an Image feature looks like once it is decoded.
    return bool(channels) if leaf.dtype == np.uint16 else leaf.dtype == np.float32 and channels == (1,)


class PictureMod(ValueMod):
    """Acts on the features that `keys` names, or else on every observation that looks like a picture."""

    _writes_in_place = False
    _keys: Keys | None = None

    def _is_default(self, leaf: Leaf) -> bool:
        return looks_like_picture(leaf)

    def select(self, schema: Schema) -> list[Leaf]:
        if self._keys is None:
            observations = schema.leaves_under(observation_path(schema))
            chosen = [leaf for leaf in observations if self._is_default(leaf)]
            if not chosen:
                keys = listed((leaf.key for leaf in observations or schema.leaves.values()), limit=100)
                self.warn(f"it matches no image and changes nothing. The keys are: {keys}.")
            return chosen
        return [leaf for pattern in as_patterns(self._keys) for leaf in self._named(schema, pattern)]

    def _named(self, schema: Schema, pattern: str) -> list[Leaf]:
        nodes = schema.match(pattern)
        if len(nodes) == 1 and isinstance(nodes[0], Leaf) and not is_glob(pattern):
            if as_picture(nodes[0]) is None:
                raise RldsModError(f"{nodes[0].key} is {nodes[0].describe()}, not an image.")
            return [nodes[0]]
        # A glob or a dict means the pictures among what it covers.
        chosen = [leaf for leaf in schema.find(pattern) if looks_like_picture(leaf)]
        if not chosen:
            self.warn(schema.no_match(pattern).replace("no feature", "no image", 1))
        return chosen

    def _plan(self, schema: Schema) -> Schema:
        self._pictures = {
            key: picture for key, leaf in schema.leaves.items() if (picture := as_picture(leaf))
        }
        return super()._plan(schema)
