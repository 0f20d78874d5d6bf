"""An episode's stored values as columns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import decode_embedded, is_tiff
from rlds_dataset_mod.formats.lerobot.video_reading import Clip, DepthScale
from rlds_dataset_mod.images.decode import read_header
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png

Stored = np.ndarray | Clip


def feature_column(feature: DeclaredFeature, depth_scale: DepthScale | None, stored: Stored) -> Column:
    leaf = feature.leaf
    if isinstance(stored, np.ndarray) and not feature.is_picture:
        return Column(leaf, stored)
    pictures = _frames(stored, feature, depth_scale) if isinstance(stored, Clip) else _images(stored, feature)
    try:
        return Column(
            leaf, [Cell(_as_stored(item, feature), leaf, step) for step, item in enumerate(pictures)]
        )
    except DataError as error:
        raise DataError(f"key {leaf.key}: {error}") from None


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
