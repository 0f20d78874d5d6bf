"""Which features are pictures, and of what: the one rule for every command.

A leaf's role decides. Without one, only path, shape and dtype do, because `mod_dataset` sees nothing else.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Role, Shape
from rlds_dataset_mod.episodes.schema import Schema

Content = Literal["colour", "depth", "mask"]
CONTENT_OF_ROLE: dict[Role | None, Content] = {"camera": "colour", "depth": "depth", "mask": "mask"}

MIN_SIDE = 64
_MIN_SIDE_WITH_EVIDENCE = 8
_MAX_STACKED_CHANNELS = 32
_MASK_WORD = re.compile(r"(^|[^a-z])seg(s|m|map)?([^a-z]|$)|segment(ation|s?([^a-z]|$))|masks?([^a-z]|$)")
_LABEL_PART = re.compile(r"semantic|instance|label")
_WHOLE_MASK_WORD = re.compile(r"(semantic|instance|label|mask|[a-z]*seg)(s|ids?|map|img|image)?")
_WHOLE_DEPTH_WORD = re.compile(r"(depth|disparity)(s|map|img|image)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_COLOUR_WORDS = {"rgb", "bgr", "color", "colour"}


@dataclass(frozen=True)
class Picture:
    """`row_axis` is the axis of the height; the width follows it, and any axes before it stack frames."""

    role: Content
    row_axis: int

    def size(self, shape: Shape) -> Shape:
        return shape[self.row_axis : self.row_axis + 2]

    def with_size(self, shape: Shape, size: Shape) -> Shape:
        return (*shape[: self.row_axis], *size, *shape[self.row_axis + 2 :])


def as_picture(leaf: Leaf) -> Picture | None:
    """How `leaf` would be read as a picture if the user asked for that; None if it cannot be."""
    if not leaf.is_numeric or len(leaf.shape) < 2:
        return None
    *outer, last = leaf.shape
    is_wide = all(side is None or side >= MIN_SIDE for side in outer[-2:])
    has_channels = leaf.kind == "image" or (
        len(outer) >= 2 and last is not None and last <= (_MAX_STACKED_CHANNELS if is_wide else 4)
    )
    content = CONTENT_OF_ROLE.get(leaf.role) or _guessed_content(leaf, last if has_channels else 1)
    return Picture(content, len(leaf.shape) - 2 - has_channels)


def _guessed_content(leaf: Leaf, channels: int | None) -> Content:
    words = {word.lower() for word in _WORD.findall(leaf.key)}
    is_rgb = (leaf.dtype, channels) == (np.uint8, 3)
    # Depth may be packed into three bytes, but cameras are called "depthai" and "depth_cam_rgb" too.
    has_depth_word = any(map(_WHOLE_DEPTH_WORD.fullmatch, words)) and not words & _COLOUR_WORDS
    is_named_depth = has_depth_word or ("depth" in leaf.key.lower() and not is_rgb)
    if is_plainly_mask(leaf, channels == 1):
        return "mask"
    if is_named_depth or leaf.dtype not in (np.uint8, np.uint16):
        return "depth"
    # Labels may be painted in colours, but a camera may be called "unlabelled".
    return "mask" if any(map(_WHOLE_MASK_WORD.fullmatch, words)) else "colour"


def is_plainly_mask(leaf: Leaf, is_plane: bool) -> bool:
    name = leaf.key.lower()
    if _MASK_WORD.search(name) or leaf.dtype == bool or leaf.spec.get("image", {}).get("useColormap"):
        return True
    return bool(_LABEL_PART.search(name)) and "depth" not in name and is_plane and leaf.dtype.kind in "iu"


def must_be_exact(leaf: Leaf) -> bool:
    """Whether it is depth or a mask, whose values a lossy format would falsify."""
    picture = as_picture(leaf)
    return picture is not None and picture.role != "colour"


def looks_like_picture(leaf: Leaf) -> bool:
    """True for cameras, depth maps and masks; false for point clouds, optical flow and matrices."""
    picture = as_picture(leaf)
    if picture is None:
        return False
    if leaf.role:
        return leaf.role in CONTENT_OF_ROLE
    if leaf.kind == "image":
        return True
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


def cameras(schema: Schema) -> list[Leaf]:
    """Colour first, then depth and masks."""
    found = [(as_picture(leaf), leaf) for leaf in schema.leaves.values() if looks_like_picture(leaf)]
    roles = {leaf.key: picture.role for picture, leaf in found if picture}
    return sorted((leaf for _, leaf in found), key=lambda leaf: (roles[leaf.key], leaf.key))
