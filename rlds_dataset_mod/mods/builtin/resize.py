"""resize_and_jpeg_encode."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Shape
from rlds_dataset_mod.episodes.pictures import MIN_SIDE
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.images.encode import JPEG_QUALITY, check_quality, fits_jpeg
from rlds_dataset_mod.images.planes import MIN_SIDE as MIN_PLANAR_SIDE
from rlds_dataset_mod.images.planes import Planes, Size, window
from rlds_dataset_mod.images.resample import Method, resample
from rlds_dataset_mod.mods.bases import Keys
from rlds_dataset_mod.mods.builtin.intrinsics import GeometryMod, pixel_map
from rlds_dataset_mod.mods.builtin.pictures import checked_roles

_MAX_SIDE = 8192


class ResizeAndJpegEncode(GeometryMod):
    """Resizes images, to 256x256 by default; colour becomes JPEG, depth and masks stay lossless."""

    MAX_RES: int = 256
    _is_exact = False

    def __init__(
        self,
        size: int | tuple[int, int] | None = None,
        mode: Literal["stretch", "fit", "pad", "crop"] = "stretch",
        upscale: bool = True,
        quality: int = JPEG_QUALITY,
        keys: Keys | None = None,
        depth: Literal["bilinear", "nearest"] = "bilinear",
        exact: bool = False,
        roles: dict[str, str] | None = None,
        intrinsics: dict[str, str] | None = None,
    ) -> None:
        check_quality(quality)
        self._size, self._mode, self._upscale, self._quality = size, mode, upscale, quality
        self._keys, self._depth = keys, depth
        self._read_target()
        self._follow(intrinsics)
        if exact:
            self._is_exact = True
        if roles is not None:
            self._roles = checked_roles(roles)

    def _method(self) -> str | None:
        return "ycbcr-planes" if self._prefers_planes else None

    @property
    def _prefers_planes(self) -> bool:  # type: ignore[override]
        return not (self._is_exact or self._follows_first_release)

    def _read_target(self) -> None:
        size = self.MAX_RES if self._size is None else self._size
        height, width = (size, size) if isinstance(size, int | np.integer) else size
        if not 1 <= min(height, width) <= max(height, width) <= _MAX_SIDE:
            raise ValueError(f"size must be from 1 to {_MAX_SIDE} on each side, not {size}")
        self._target = (int(height), int(width))

    def prepare(self, schema: Schema) -> Schema:
        self._read_target()  # MAX_RES may have been set since this instance was made.
        return schema

    def _reason_to_leave(self, leaf: Leaf) -> str | None:
        height, width = self._pictures[leaf.key].size(leaf.shape)
        if all(side is None or side >= MIN_SIDE for side in (height, width)):
            return None
        return (
            f"it is {height}x{width}, and a picture with a side under {MIN_SIDE} pixels is resized "
            "only if keys= names it"
        )

    def select(self, schema: Schema) -> list[Leaf]:
        chosen = super().select(schema)
        self._note_roles(chosen)
        # An Image of the right size still needs its format checked; a Tensor needs nothing.
        return [
            leaf
            for leaf in chosen
            if leaf.kind == "image" or None in leaf.shape or self._new_shape(leaf) != leaf.shape
        ]

    def output(self, leaf: Leaf) -> Leaf:
        picture = self._pictures[leaf.key]
        height, width = picture.size(leaf.shape)
        if height and width:
            scaled = self._geometry((height, width))[0]
            if scaled[0] > height or scaled[1] > width:
                self._notes.append(
                    f"{leaf.key} is enlarged from {height}x{width} to {scaled[0]}x{scaled[1]} "
                    "(upscale=False prevents that)"
                )
        resized = leaf.replace(shape=self._new_shape(leaf))
        if leaf.kind != "image":
            return resized
        if picture.role == "colour" and fits_jpeg(leaf.shape[2], leaf.dtype):
            return resized.replace(
                encoding="jpeg", quality=None if self._quality == JPEG_QUALITY else self._quality
            )
        return resized.replace(encoding="png")

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        picture = self._pictures[leaf.key]
        methods: dict[str, Method] = {"colour": "lanczos3", "depth": self._depth, "mask": "nearest"}
        height, width = value.shape[picture.row_axis : picture.row_axis + 2]
        if not value.size:
            return np.zeros([side or 0 for side in picture.with_size(value.shape, self._target)], value.dtype)
        scaled, final = self._geometry((height, width))
        method, box = methods[picture.role], (*_corner(scaled, final), *final)
        if value.ndim == 3 and not picture.row_axis:
            return window(resample(value, scaled, method), *box)
        channels = value.shape[-1] if value.ndim > picture.row_axis + 2 else 1
        frames = [
            window(resample(frame, scaled, method), *box)
            for frame in value.reshape(-1, height, width, channels)
        ]
        return np.stack(frames).reshape(picture.with_size(value.shape, final))  # type: ignore[arg-type]

    def _has_planar_form(self, leaf: Leaf) -> bool:
        return self._prefers_planes and self._pictures[leaf.key].role == "colour"

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes | None:
        scaled, final = self._geometry(planes.size)
        if min(scaled) < MIN_PLANAR_SIDE:
            return None
        if scaled == final:
            return planes.resized(scaled)
        box = (*_corner(scaled, final), *final)
        return planes.resized(scaled, halves_chroma=not any(side % 2 for side in box)).window(*box)

    def _pixel_map(self, size: Size) -> np.ndarray:
        scaled, final = self._geometry(size)
        return pixel_map((scaled[0] / size[0], scaled[1] / size[1]), _corner(scaled, final))

    def _leaves_unchanged(self, leaf: Leaf, height: int, width: int) -> bool:
        return self._geometry((height, width)) == ((height, width), (height, width))

    def _new_shape(self, leaf: Leaf) -> Shape:
        picture = self._pictures[leaf.key]
        height, width = picture.size(leaf.shape)
        if height and width:
            return picture.with_size(leaf.shape, self._geometry((height, width))[1])
        is_fixed = self._mode == "pad" or (self._upscale and self._mode != "fit")
        return picture.with_size(leaf.shape, self._target if is_fixed else (None, None))

    def _geometry(self, size: Size) -> tuple[Size, Size]:
        """The size to resample to, and the size after padding or cropping."""
        target = self._target
        if self._mode == "stretch":
            scaled = target if self._upscale else _smaller(size, target)
            return scaled, scaled
        scale = (max if self._mode == "crop" else min)(target[0] / size[0], target[1] / size[1])
        if not self._upscale:
            scale = min(scale, 1)
        scaled = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
        return scaled, target if self._mode == "pad" else _smaller(scaled, target)


def _smaller(first: Size, second: Size) -> Size:
    return min(first[0], second[0]), min(first[1], second[1])


def _corner(scaled: Size, final: Size) -> Size:
    """Where the centred crop starts in the scaled picture; negative for padding."""
    return int((scaled[0] - final[0]) / 2), int((scaled[1] - final[1]) / 2)
