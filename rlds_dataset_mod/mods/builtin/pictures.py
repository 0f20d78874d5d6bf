"""Which features are pictures, and of what.

Decided from path, shape and dtype wherever possible, because `mod_dataset` sees nothing else.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np

from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.episodes.leaf import Leaf, Path, Shape, fits_shape
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.images.planes import Planes
from rlds_dataset_mod.mods.bases import Keys, ValueMod, as_patterns
from rlds_dataset_mod.mods.loading.fingerprint import is_ours

MIN_SIDE = 64
_MIN_SIDE_WITH_EVIDENCE = 8
_MAX_STACKED_CHANNELS = 32
_MASK_WORD = re.compile(r"(^|[^a-z])seg(s|m|map)?([^a-z]|$)|segment(ation|s?([^a-z]|$))|masks?([^a-z]|$)")
_LABEL_WORD = re.compile(r"semantic|instance|label")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COLOUR_WORDS = {"rgb", "bgr", "color", "colour"}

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


def as_picture(leaf: Leaf, as_in_first_release: bool = False) -> Picture | None:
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
    is_named_depth = "depth" in name
    if has_channels and (leaf.dtype, last) == (np.uint8, 3) and not as_in_first_release:
        # Depth may be packed into three bytes, but cameras are called "depthai" and "depth_cam_rgb" too.
        words = {word.lower() for word in _WORD.findall(leaf.key)}
        is_named_depth = "depth" in words and not words & _COLOUR_WORDS
    role: Role = "colour"
    if _MASK_WORD.search(name) or leaf.dtype == bool or leaf.spec.get("image", {}).get("useColormap"):
        role = "mask"
    elif is_named_depth or leaf.dtype not in (np.uint8, np.uint16):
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


def checked_roles(roles: Mapping[str, str]) -> dict[str, Role]:
    """The `roles` parameter of a mod. Raises ValueError."""
    known: dict[str, Role] = {"color": "colour", **{role: role for role in get_args(Role)}}
    if not is_text_map(roles) or not set(roles.values()) <= known.keys():
        raise ValueError(f"roles must map keys to 'colour', 'depth' or 'mask', not {roles!r}")
    return {key: known[role] for key, role in roles.items()}


def is_text_map(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


def cameras(schema: Schema) -> list[Leaf]:
    """Colour first, then depth and masks."""
    found = [(as_picture(leaf), leaf) for leaf in schema.leaves.values() if looks_like_picture(leaf)]
    roles = {leaf.key: picture.role for picture, leaf in found if picture}
    return sorted((leaf for _, leaf in found), key=lambda leaf: (roles[leaf.key], leaf.key))


class PictureMod(ValueMod):
    """Acts on the features that `keys` names, or else on every observation that looks like a picture."""

    _writes_in_place = False
    # Parameters newer than release 0.1.0 are set on the instance only when they are given, because the
    # stored identity of a user's subclass covers the instance's attributes.
    _keys: Keys | None = None
    _roles: Mapping[str, Role] = {}
    _prefers_planes = False

    def select(self, schema: Schema) -> list[Leaf]:
        if self._keys is not None:
            return [leaf for pattern in as_patterns(self._keys) for leaf in self._named(schema, pattern)]
        observations = schema.leaves_under(observation_path(schema))
        pictures = [leaf for leaf in observations if looks_like_picture(leaf) or leaf.key in self._overruled]
        reasons = {leaf.key: self._reason_to_leave(leaf) for leaf in pictures}
        chosen = [leaf for leaf in pictures if not reasons[leaf.key]]
        left = [f"{key} is left as it is: {reason}" for key, reason in reasons.items() if reason]
        if chosen:
            self._notes += left
        elif left:
            self.warn(f"it changes nothing. {listed(left, separator='. ')}.")
        else:
            keys = listed((leaf.key for leaf in observations or schema.leaves.values()), limit=100)
            self.warn(f"it matches no image and changes nothing. The keys are: {keys}.")
        return chosen

    def _reason_to_leave(self, leaf: Leaf) -> str | None:
        """Why a picture is not changed unless `keys` names it."""
        return None

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes | None:
        """`apply` for a picture that is held as a JPEG's planes."""
        raise NotImplementedError

    def _has_planar_form(self, leaf: Leaf) -> bool:
        return False

    def _keys_written(self) -> set[str]:
        return {leaf.key for leaf, _ in self._targets}

    def _edit(self, leaf: Leaf, output: Leaf) -> Edit:
        edit = super()._edit(leaf, output)
        if not is_ours(self.apply):  # A subclass's own hook sees RGB, on one thread unless it says otherwise.
            return edit
        on_planes = partial(self._checked_on_planes, leaf, output) if self._has_planar_form(leaf) else None
        return edit._replace(
            is_thread_safe=True, apply_to_planes=on_planes, prefers_planes=self._prefers_planes
        )

    def _checked_on_planes(self, leaf: Leaf, output: Leaf, planes: Planes) -> Planes | None:
        edited = self._apply_to_planes(planes, leaf)
        # A frame of an unexpected size is left to `apply`, whose caller reports it.
        declared = output.shape[:2]
        return edited if edited and (edited.size == declared or fits_shape(edited.size, declared)) else None

    def _note_roles(self, leaves: list[Leaf]) -> None:
        for role in get_args(Role):
            if keys := [leaf.key for leaf in leaves if self._pictures[leaf.key].role == role]:
                self._notes.append(f"taken as {role} (roles= overrules that): {listed(keys)}")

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
        self._overruled = {
            leaf.key: role for pattern, role in self._roles.items() for leaf in self._named(schema, pattern)
        }
        self._pictures = {
            key: Picture(self._overruled.get(key, picture.role), picture.row_axis)
            for key, leaf in schema.leaves.items()
            if (picture := as_picture(leaf, self._follows_first_release))
        }
        return super()._plan(schema)
