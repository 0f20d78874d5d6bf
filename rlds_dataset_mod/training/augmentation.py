"""The usual random changes to the pictures of a training sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.pictures import as_picture, looks_like_picture, must_be_exact
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.images.resample import Method
from rlds_dataset_mod.training.colour import Colour, adjust_colour, compiled_loop
from rlds_dataset_mod.training.crops import Crop, Size, crop_and_resize
from rlds_dataset_mod.training.samples import Item


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A crop of `crop` of the area, scaled to `size` in one step, and then changes of colour.

    `brightness` and `hue` are drawn from -x to x, and `contrast` and `saturation` from 1 - x to 1 + x.
    """

    size: int | Size | None = None
    crop: float = 1.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.crop <= 1:
            raise ValueError(f"crop is a share of the area, above 0 and at most 1, not {self.crop}.")
        for name, most in {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0.5}.items():
            if not (np.ndim(amount := getattr(self, name)) == 0 and 0 <= amount <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, not {amount}.")
        if self.size is not None and (np.shape(self.size) not in ((), (2,)) or np.min(self.size) < 1):
            raise ValueError(f"size must be a side or (height, width), of at least 1, not {self.size}.")

    def pictures(self, leaves: Sequence[Leaf]) -> list[Leaf]:
        """Those of `leaves` that it changes."""
        pictures = [leaf for leaf in leaves if looks_like_picture(leaf)]
        if not pictures:
            raise RldsModError(f"There is no picture to augment among {listed(leaf.key for leaf in leaves)}.")
        cameras = (leaf for leaf in pictures if not must_be_exact(leaf))
        if self._changes_colour and (others := [leaf.key for leaf in cameras if leaf.dtype != np.uint8]):
            raise RldsModError(f"Only uint8 pictures can change colour, which {listed(others)} is not.")
        if self._changes_colour:
            compiled_loop()
        return pictures

    def apply(self, sample: Item, pictures: Sequence[Leaf], rng: np.random.Generator) -> None:
        """Each camera gets its own draw, which all frames of its history share."""
        # Nothing says which camera a depth map or a mask belongs to, so then one crop serves all.
        shared = self._crop(rng) if any(map(must_be_exact, pictures)) else None
        for leaf in pictures:
            picture = as_picture(leaf)
            assert picture is not None
            colour = self._colour(rng) if self._changes_colour and picture.role == "colour" else None
            change = partial(self._changed, shared or self._crop(rng), colour, picture.role == "colour")
            branch = sample
            for name in leaf.path[:-1]:
                branch = branch[name]
            axes = len(leaf.shape) - picture.row_axis
            branch[leaf.path[-1]] = _for_each_frame(branch[leaf.path[-1]], axes, change)

    @property
    def _changes_colour(self) -> bool:
        return any((self.brightness, self.contrast, self.saturation, self.hue))

    def _crop(self, rng: np.random.Generator) -> Crop | None:
        return Crop.random(rng, self.crop) if self.crop < 1 else None

    def _colour(self, rng: np.random.Generator) -> Colour:
        draws = rng.uniform(-1, 1, 4) * (self.brightness, self.contrast, self.saturation, self.hue)
        return Colour(*(draws + Colour()).tolist())

    def _changed(
        self, crop: Crop | None, colour: Colour | None, may_blend: bool, frame: np.ndarray
    ) -> np.ndarray:
        height, width = frame.shape[:2] if self.size is None else np.broadcast_to(self.size, 2).tolist()
        method: Method = "lanczos3" if may_blend else "nearest"
        pixels = crop_and_resize(np.atleast_3d(frame), (height, width), crop, method)
        pixels = adjust_colour(pixels, colour) if colour else np.require(pixels, requirements=["C", "W"])
        return pixels.reshape(height, width, *frame.shape[2:])


def _for_each_frame(frames: Any, axes: int, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    if isinstance(frames, np.ndarray) and frames.ndim == axes:
        return change(frames)
    changed = [_for_each_frame(frame, axes, change) for frame in frames]
    shapes = {getattr(frame, "shape", None) for frame in changed}
    if len(shapes) == 1 and None not in shapes:
        return np.stack(changed)
    return type(frames)(changed) if isinstance(frames, list) else frames
