"""Mods that rearrange pixels without resampling them: flips and crops."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import as_picture, looks_like_picture
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.images.planes import Planes, Size
from rlds_dataset_mod.mods.bases import Keys, as_patterns
from rlds_dataset_mod.mods.builtin.intrinsics import GeometryMod, pixel_map
from rlds_dataset_mod.mods.builtin.pictures import PictureMod, observation_path


class FlipImgChannels(PictureMod):
    """Reverses the channel order (BGR to RGB) of the observation `image`."""

    FLIP_KEYS = ["image"]

    def __init__(self, keys: Keys | None = None) -> None:
        self._keys = keys

    def select(self, schema: Schema) -> list[Leaf]:
        chosen = self._flip_keys(schema) if self._keys is None else super().select(schema)
        # Reversing the last axis of a picture without channels would mirror it.
        coloured = [
            leaf for leaf in chosen if leaf.shape[self._pictures[leaf.key].row_axis + 2 :] not in ((), (1,))
        ]
        if chosen and not coloured:
            self.warn(f"{listed(leaf.key for leaf in chosen)} has one channel, so it changes nothing.")
        return coloured

    def _flip_keys(self, schema: Schema) -> list[Leaf]:
        # These are alternatives, exactly as the observation names them; any one is enough.
        root = observation_path(schema)
        keys = {"/".join((*root, name)) for name in as_patterns(self.FLIP_KEYS)}
        chosen = [
            leaf
            for node in schema.nodes.values()
            if node.key in keys
            for leaf in schema.leaves_under(node.path)
            if (as_picture(leaf) if leaf is node else looks_like_picture(leaf))
        ]
        if not chosen:
            there = listed(
                (leaf.key for leaf in schema.leaves_under(root) or schema.leaves.values()), limit=100
            )
            self.warn(
                f"no image is called {' or '.join(sorted(keys))}, so it changes nothing. "
                f"The keys are: {there}."
            )
        return chosen

    def output(self, leaf: Leaf) -> Leaf:
        if leaf.channels_flipped:
            self.warn(f"the channels of {leaf.key} were already flipped; this flips them back.")
        return leaf.replace(channels_flipped=not leaf.channels_flipped)

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        # Five times as fast as packing value[..., ::-1], which NumPy copies three bytes at a time.
        return np.stack([value[..., channel] for channel in reversed(range(value.shape[-1]))], axis=-1)


class FlipWristImgChannels(FlipImgChannels):
    """Reverses the channel order of the observations `wrist_image` and `hand_image`."""

    FLIP_KEYS = ["wrist_image", "hand_image"]


class FlipImages(GeometryMod):
    """Turns images upside down (vertical), mirrors them (horizontal), or both (a half turn)."""

    def __init__(
        self,
        axis: Literal["vertical", "horizontal", "both"] = "vertical",
        keys: Keys | None = None,
        intrinsics: dict[str, str] | None = None,
    ) -> None:
        self._offsets = {"vertical": (0,), "horizontal": (1,), "both": (0, 1)}[axis]
        self._keys = keys
        self._follow(intrinsics)

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        return np.flip(value, tuple(self._pictures[leaf.key].row_axis + offset for offset in self._offsets))

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes:
        return planes.flipped(self._offsets)

    def _pixel_map(self, size: Size) -> np.ndarray:
        down, across = (axis in self._offsets for axis in (0, 1))
        return pixel_map((-1 if down else 1, -1 if across else 1), (-size[0] * down, -size[1] * across))


class CropImages(GeometryMod):
    """Cuts images to box=(top, left, height, width), in pixels."""

    def __init__(
        self,
        box: tuple[int, int, int, int],
        keys: Keys | None = None,
        intrinsics: dict[str, str] | None = None,
    ) -> None:
        if min(box[:2]) < 0 or min(box[2:]) < 1:
            raise ValueError(
                f"box needs top and left of at least 0, and height and width of at least 1: {box}"
            )
        self._box, self._keys = box, keys
        self._follow(intrinsics)

    def output(self, leaf: Leaf) -> Leaf:
        picture = self._pictures[leaf.key]
        if problem := self._outside(*picture.size(leaf.shape)):
            raise RldsModError(f"{leaf.key}: {problem}; choose the images with keys=.")
        return leaf.replace(shape=picture.with_size(leaf.shape, tuple(self._box[2:])))

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        picture = self._pictures[leaf.key]
        if problem := self._outside(*picture.size(value.shape)):
            raise DataError(problem)
        top, left, height, width = self._box
        return value[(*[slice(None)] * picture.row_axis, slice(top, top + height), slice(left, left + width))]

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes | None:
        return None if self._outside(*planes.size) else planes.window(*map(int, self._box))

    def _pixel_map(self, size: Size) -> np.ndarray:
        return pixel_map((1, 1), (self._box[0], self._box[1]))

    def _leaves_unchanged(self, leaf: Leaf, height: int, width: int) -> bool:
        return tuple(self._box) == (0, 0, height, width)

    def _outside(self, rows: int | None, columns: int | None) -> str | None:
        top, left, height, width = self._box
        if (rows is not None and top + height > rows) or (columns is not None and left + width > columns):
            return f"the box {tuple(self._box)} does not fit in {rows}x{columns}"
        return None
