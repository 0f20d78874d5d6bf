"""An episode's stored values as columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import decode_embedded, is_tiff
from rlds_dataset_mod.formats.lerobot.video_reading import Clip, DepthScale
from rlds_dataset_mod.images.decode import read_header
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png

Stored = np.ndarray | Clip


class _PictureCells(Sequence[Cell]):
    """Knows its length at once, and decodes all its pictures in order when the first is asked for."""

    def __init__(self, feature: DeclaredFeature, depth_scale: DepthScale | None, stored: Stored) -> None:
        self._feature, self._depth_scale, self._stored = feature, depth_scale, stored

    def __len__(self) -> int:
        return len(self._stored.wanted if isinstance(self._stored, Clip) else self._stored)

    def __getitem__(self, position: Any) -> Any:
        return self._cells[position]

    @cached_property
    def _cells(self) -> list[Cell]:
        feature, stored, cells = self._feature, self._stored, list[Cell]()
        if isinstance(stored, Clip):
            pictures: Iterator[bytes | np.ndarray] = _frames(stored, feature, self._depth_scale)
        else:
            pictures = _images(stored, feature)
        try:
            for picture in pictures:
                cells.append(Cell(_as_stored(picture, feature), feature.leaf, len(cells)))
        except DataError as error:
            cells += [_damaged_cell(feature.leaf, str(error))] * (len(self) - len(cells))
        return cells


def _damaged_cell(leaf: Leaf, cause: str) -> Cell:
    """Fails when it is used, which is where callers expect a frame's damage to show."""

    def fail(_: np.ndarray) -> np.ndarray:
        raise DataError(cause)

    return Cell(np.empty((0, 0, 0), leaf.dtype), leaf).edited(Edit(fail, lambda height, width: False))


def feature_column(feature: DeclaredFeature, depth_scale: DepthScale | None, stored: Stored) -> Column:
    if isinstance(stored, np.ndarray) and not feature.is_picture:
        return Column(feature.leaf, stored)
    return Column(feature.leaf, _PictureCells(feature, depth_scale, stored))


def derived_column(leaf: Leaf, episode_index: int, length: int) -> Column:
    if not leaf.per_step:
        return Column(leaf, np.array([episode_index], np.int64))
    return Column(leaf, np.arange(length) == (0 if leaf.path[-1] == "is_first" else length - 1))


def _frames(clip: Clip, feature: DeclaredFeature, depth_scale: DepthScale | None) -> Iterator[np.ndarray]:
    if depth_scale is None:
        return clip.frames("rgb24" if feature.shape[2] == 3 else "gray")
    return map(depth_scale.table(feature.leaf.dtype).take, clip.frames("gray12le"))


def _images(files: np.ndarray, feature: DeclaredFeature) -> Iterator[bytes | np.ndarray]:
    for data in files:
        yield data if feature.leaf.kind == "image" and not is_tiff(data) else decode_embedded(data, feature)


def _as_stored(picture: bytes | np.ndarray, feature: DeclaredFeature) -> bytes | np.ndarray:
    """Frames are compressed as they are decoded, since a long episode's pixels would take gigabytes."""
    height, width = read_header(picture)[1:3] if isinstance(picture, bytes) else picture.shape[:2]
    if (height, width) != feature.shape[:2]:
        raise DataError(
            f"a frame is {height}x{width}, where {feature.shape[0]}x{feature.shape[1]} is declared"
        )
    if isinstance(picture, bytes):
        return picture
    pixels, leaf = np.atleast_3d(picture), feature.leaf
    if pixels.shape != feature.shape:
        raise DataError(f"a frame has {pixels.shape[2]} channels, where {feature.shape[2]} are declared")
    if leaf.kind != "image":
        return pixels.reshape(leaf.shape)  # type: ignore[arg-type]
    return encode_jpeg(pixels) if leaf.encoding == "jpeg" else encode_png(pixels)
