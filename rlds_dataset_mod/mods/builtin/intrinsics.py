"""The base of the mods that move pixels, whose `intrinsics` parameter moves camera matrices with them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.images.planes import Size
from rlds_dataset_mod.mods.builtin.pictures import PictureMod, is_text_map
from rlds_dataset_mod.mods.contract import Tally

# A projection matrix follows the pixels in the same way. Flat ones are row by row, as ROS has them.
_MATRIX_SHAPES = ((3, 3), (3, 4), (9,), (12,))


def pixel_map(scale: tuple[float, float], corner: Size) -> np.ndarray:
    """Takes (x, y, 1) through a scaling about the picture's corner, and then a move of `corner` to there.

    Both arguments are (down, across). Pixel centres are at whole numbers, as in OpenCV.
    """
    y_shift, x_shift = (factor / 2 - 0.5 - start for factor, start in zip(scale, corner, strict=True))
    return np.array([[scale[1], 0, x_shift], [0, scale[0], y_shift], [0, 0, 1]], np.float64)


class GeometryMod(PictureMod):
    _intrinsics: Mapping[str, str] = {}

    @abstractmethod
    def _pixel_map(self, size: Size) -> np.ndarray:
        """The 3x3 matrix that takes a point in a picture of this size to its new place."""

    def _follow(self, intrinsics: Mapping[str, str] | None) -> None:
        if intrinsics is not None:
            if not is_text_map(intrinsics):
                raise ValueError(f"intrinsics must map camera keys to matrix keys, not {intrinsics!r}")
            self._intrinsics = intrinsics

    def _has_planar_form(self, leaf: Leaf) -> bool:
        return True

    def _plan(self, schema: Schema) -> Schema:
        output = super()._plan(schema)
        changed = {leaf.key for leaf, _ in self._targets}
        cameras: dict[str, Leaf] = {}  # By the key of their matrix.
        self._followers: list[tuple[Leaf, Leaf]] = []
        for camera_name, matrix_name in self._intrinsics.items():
            camera, matrix = schema.leaf(camera_name), schema.leaf(matrix_name)
            if camera.key not in self._pictures:
                raise RldsModError(f"intrinsics: {camera.key} is {camera.describe()}, not an image.")
            if matrix.shape not in _MATRIX_SHAPES or matrix.dtype.kind != "f":
                raise RldsModError(
                    f"intrinsics: {matrix.key} is {matrix.describe()}, not a 3x3 or 3x4 matrix of floats."
                )
            if (first := cameras.setdefault(matrix.key, camera)) is not camera:
                raise RldsModError(
                    f"intrinsics: {matrix.key} can follow only one of {first.key} and {camera.key}."
                )
            if camera.key in changed:
                self._followers.append((camera, matrix))
            else:
                self._notes.append(f"{camera.key} does not change, so neither does {matrix.key}")
        return output

    def _keys_written(self) -> set[str]:
        return super()._keys_written() | {matrix.key for _, matrix in self._followers}

    def _process(self, episode: Episode, tally: Tally) -> bool:
        for camera, matrix in self._followers:
            episode.put(matrix, self._moved(episode.column(matrix), episode.column(camera)))
        return super()._process(episode, tally)

    def _moved(self, matrices: Column, frames: Column) -> Column:
        sizes = [self._size_of(cell, frames.leaf) for cell in frames.cells()]
        maps = {size: self._pixel_map(size) for size in set(sizes) if all(size)}
        values = np.asarray(matrices.flat_values())
        if not maps or not len(values):
            return matrices
        if len(maps) == 1:
            (moves,) = maps.values()
        elif len(sizes) == len(values) and matrices.leaf.levels == frames.leaf.levels:
            moves = np.stack([maps.get(size, np.eye(3)) for size in sizes])
        else:
            raise RldsModError(
                f"the frames of {frames.leaf.key} differ in size; one {matrices.leaf.key} cannot suit all."
            )
        moved = (moves @ values.reshape(len(values), 3, -1)).reshape(values.shape).astype(values.dtype)
        return Column(matrices.leaf, moved, matrices.row_lengths)

    def _size_of(self, cell: Cell, camera: Leaf) -> Size:
        """A stored image's own header says, since the declared size may be wrong."""
        if header := cell.unedited_header():
            return header.height, header.width
        shape = cell.value().shape if None in camera.shape else camera.shape
        return self._pictures[camera.key].size(shape)  # type: ignore[return-value]
