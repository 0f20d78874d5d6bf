"""Turns a stored frame into the one in a sample: resized, and in training augmented as dlimp would."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.training.colour import Colour, adjust_colour, compiled_loop
from rlds_dataset_mod.training.crops import Crop, crop_and_resize
from rlds_dataset_mod.vla.settings import FrameSettings, refuse_others, unsupported

# In the order in which they are applied, each with the names of its arguments.
_OPERATIONS = {
    "random_resized_crop": ("scale", "ratio"),
    "random_brightness": ("max_delta",),
    "random_contrast": ("lower", "upper"),
    "random_saturation": ("lower", "upper"),
    "random_hue": ("max_delta",),
}
DRAWS_PER_CAMERA = len(_OPERATIONS)


class Augmentation(NamedTuple):
    crop: Crop | None = None
    colour: Colour | None = None


class Camera:
    """One of a sample's pictures, such as `image_primary` or `depth_wrist`."""

    def __init__(self, name: str, settings: FrameSettings, train: bool) -> None:
        self.name, self._size = name, settings.size_of(name)
        self._is_depth = name.startswith("depth_")
        self.resizes_depth = self._is_depth and self._size is not None
        given = settings.augmentation_of(name) if train else None
        self._arguments = {} if given is None else _parse_augmentation(given)
        if self._arguments.keys() - {"random_resized_crop"}:
            compiled_loop()

    def augmentation(self, draws: list[float]) -> Augmentation:
        """`draws` has a random number from 0 to 1 for each operation."""
        crop, colour = None, {}
        for operation, draw in zip(_OPERATIONS, draws, strict=True):
            if (arguments := self._arguments.get(operation)) is None:
                continue
            if operation == "random_resized_crop":
                crop = _crop(draw, *arguments)
            else:
                low, high = arguments if len(arguments) == 2 else (-arguments[0], arguments[0])
                colour[operation.removeprefix("random_")] = low + draw * (high - low)
        return Augmentation(crop, Colour(**colour) if colour else None)

    def render(self, cell: Cell | None, augmentation: Augmentation) -> np.ndarray:
        if cell is None:
            channels, dtype = (1, np.float32) if self._is_depth else (3, np.uint8)
            return np.zeros((*(self._size or (1, 1)), channels), dtype)
        if self._is_depth:
            return self._depth(cell)
        pixels = cell.value()
        if pixels.dtype == np.uint16 and cell.leaf.kind == "image":
            pixels = (pixels >> 8).astype(np.uint8)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or (augmentation.colour and pixels.shape[2] != 3):
            raise RldsModError(f"{self.name} must be a colour picture, but is {cell.leaf.describe()}.")
        pixels = crop_and_resize(pixels, self._size or pixels.shape[:2], augmentation.crop)
        pixels = adjust_colour(pixels, augmentation.colour) if augmentation.colour else pixels
        return np.require(pixels, requirements=["C", "W"])

    def _depth(self, cell: Cell) -> np.ndarray:
        depth, is_image = cell.value(), cell.leaf.kind == "image"
        if is_image == (depth.dtype == np.float32):
            # OpenVLA fails on tensors of other types, and takes one of a float image's four bytes for depth.
            raise unsupported(
                f"{self.name} from {cell.leaf.key}, which is {cell.leaf.describe()}",
                "Depth must be an image of integers or a tensor of float32.",
            )
        if is_image:
            depth = depth[..., 0] / np.float32(np.iinfo(depth.dtype).max)
        if self._size is None:
            return np.array(depth)
        resized = tf.image.resize(np.atleast_3d(depth), self._size, "bilinear", antialias=True).numpy()
        return resized.reshape(*self._size, *depth.shape[2:])


def _crop(draw: float, scale: tuple[float, float], ratio: tuple[float, float]) -> Crop:
    """dlimp takes the area, the ratio and both offsets from one number, so its crops lie on the diagonal."""
    area, aspect = scale[0] + draw * (scale[1] - scale[0]), ratio[0] * (ratio[1] / ratio[0]) ** draw
    height, width = min(math.sqrt(area / aspect), 1.0), min(math.sqrt(area * aspect), 1.0)
    return Crop(draw * (1 - height), draw * (1 - width), height, width)


def _parse_augmentation(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The arguments of each operation that is applied."""
    refuse_others(given.get("augment_order", ()), _OPERATIONS, "augment_order")
    refuse_others(given, ["augment_order", *_OPERATIONS], "image_augment_kwargs")
    order = list(given.get("augment_order", ()))
    if "augment_order" not in given or order != [name for name in _OPERATIONS if name in order]:
        raise unsupported(f"augment_order={order}", f"Give any of these, in order: {listed(_OPERATIONS)}.")
    parsed = {}
    for operation in order:
        names, arguments = _OPERATIONS[operation], given.get(operation, ())
        if isinstance(arguments, Mapping):
            refuse_others(arguments, names, operation)
            arguments = [arguments[name] for name in names if name in arguments]
        if len(arguments) != len(names):
            raise RldsModError(f"{operation} in image_augment_kwargs needs {' and '.join(names)}.")
        parsed[operation] = list(arguments)
    return parsed
