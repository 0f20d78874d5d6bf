"""resize_and_jpeg_encode."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Shape
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.images.encode import JPEG_QUALITY, fits_jpeg
from rlds_dataset_mod.images.resample import Method, resample
from rlds_dataset_mod.mods.bases import Keys
from rlds_dataset_mod.mods.builtin.pictures import MIN_SIDE, PictureMod, looks_like_picture

Size = tuple[int, int]
_MAX_SIDE = 8192


class ResizeAndJpegEncode(PictureMod):
    """Resizes images, to 256x256 by default; colour becomes JPEG, depth and masks stay lossless."""

    MAX_RES: int = 256

    def __init__(
        self,
        size: int | tuple[int, int] | None = None,
        mode: Literal["stretch", "fit", "pad", "crop"] = "stretch",
        upscale: bool = True,
        quality: int = JPEG_QUALITY,
        keys: Keys | None = None,
        depth: Literal["bilinear", "nearest"] = "bilinear",
    ) -> None:
        if not 1 <= quality <= 100:
            raise ValueError(f"quality must be from 1 to 100, not {quality}")
        self._size, self._mode, self._upscale, self._quality = size, mode, upscale, quality
        self._keys, self._depth = keys, depth
        self._read_target()

    def _read_target(self) -> None:
        size = self.MAX_RES if self._size is None else self._size
        height, width = (size, size) if isinstance(size, int | np.integer) else size
        if not 1 <= min(height, width) <= max(height, width) <= _MAX_SIDE:
            raise ValueError(f"size must be from 1 to {_MAX_SIDE} on each side, not {size}")
        self._target = (int(height), int(width))

    def prepare(self, schema: Schema) -> Schema:
        self._read_target()  # MAX_RES may have been set since this instance was made.
        return schema

    def _is_default(self, leaf: Leaf) -> bool:
        return looks_like_picture(leaf) and all(
            side is None or side >= MIN_SIDE for side in self._pictures[leaf.key].size(leaf.shape)
        )

    def select(self, schema: Schema) -> list[Leaf]:
        # An Image of the right size still needs its format checked; a Tensor needs nothing.
        return [
            leaf
            for leaf in super().select(schema)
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
        channels = value.shape[-1] if value.ndim > picture.row_axis + 2 else 1
        frames = [
            _centred(resample(frame, scaled, methods[picture.role]), final)
            for frame in value.reshape(-1, height, width, channels)
        ]
        stacked = frames[0] if len(frames) == 1 else np.stack(frames)
        return stacked.reshape(picture.with_size(value.shape, final))  # type: ignore[arg-type]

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


def _centred(frame: np.ndarray, size: Size) -> np.ndarray:
    """The middle of `frame`, or `frame` in the middle of zeros."""
    spare_rows, spare_columns = frame.shape[0] - size[0], frame.shape[1] - size[1]
    if min(spare_rows, spare_columns) >= 0:
        return frame[spare_rows // 2 :, spare_columns // 2 :][: size[0], : size[1]]
    padded = np.zeros((*size, frame.shape[2]), frame.dtype)
    padded[-spare_rows // 2 :, -spare_columns // 2 :][: frame.shape[0], : frame.shape[1]] = frame
    return padded
