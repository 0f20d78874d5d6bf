"""An episode's stored values as columns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NoReturn, overload

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.pictures import decode_embedded, is_tiff
from rlds_dataset_mod.formats.lerobot.video_reading import CameraClip
from rlds_dataset_mod.images.decode import read_header
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png
from rlds_dataset_mod.images.video import PACKET, Clip, VideoFrame, VideoStream

Stored = np.ndarray | CameraClip


@dataclass(slots=True)
class _ConvertedCell(Cell):
    """A picture whose file RLDS cannot hold as it is. An edit gives a plain Cell."""

    original: bytes = field(kw_only=True)


def original_file(cell: Cell) -> bytes | None:
    """The file in the table that an unchanged cell was decoded from, if it had to be."""
    return cell.original if isinstance(cell, _ConvertedCell) and not cell.edits else None


class _PictureCells(Sequence[Cell]):
    """Makes each cell when it is first asked for."""

    def __init__(self, leaf: Leaf, count: int, make: Callable[[int], Cell]) -> None:
        self._leaf, self._steps, self._make = leaf, range(count), make
        self._cells: dict[int, Cell] = {}

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, position: int) -> Cell: ...
    @overload
    def __getitem__(self, position: slice) -> list[Cell]: ...
    def __getitem__(self, position: int | slice) -> Cell | list[Cell]:
        if isinstance(position, slice):
            return [self[step] for step in self._steps[position]]
        if (step := self._steps[position]) not in self._cells:
            try:
                self._cells[step] = self._make(step)
            except DataError as error:
                self._cells[step] = _damaged_cell(self._leaf, str(error))
        return self._cells[step]


class _AbsentClip(Clip):
    """Stands for a video that is not there, until a mod drops the camera or somebody needs a frame."""

    def __init__(self, feature: DeclaredFeature, message: str) -> None:
        stream = VideoStream("", "missing", "", b"", Fraction(1), "", feature.shape, feature.leaf.dtype.name)
        super().__init__(stream, np.zeros(1, PACKET), self._refuse)
        self._message = message

    def decode(self, time: int) -> NoReturn:
        self._refuse()

    def _refuse(self, *place: int) -> NoReturn:
        raise RldsModError(self._message)


def _damaged_cell(leaf: Leaf, cause: str) -> Cell:
    """Fails when it is used, which is where callers expect a frame's damage to show."""

    def fail(_: np.ndarray) -> np.ndarray:
        raise DataError(cause)

    return Cell(np.empty((0, 0, 0), leaf.dtype), leaf).edited(Edit(fail, lambda height, width: False))


def feature_column(feature: DeclaredFeature, compresses_frames: bool, stored: Stored) -> Column:
    """`compresses_frames` makes an image file of each frame of a video before any mod sees it."""
    leaf = feature.leaf
    if isinstance(stored, np.ndarray):
        if not feature.is_picture:
            return Column(leaf, stored)
        return Column(leaf, _PictureCells(leaf, len(stored), functools.partial(_embedded, feature, stored)))
    frames = [VideoFrame(stored, time) for time in stored.times]
    if not compresses_frames:
        return Column(leaf, [Cell(frame, leaf, step) for step, frame in enumerate(frames)])

    def compressed(step: int) -> Cell:
        return Cell(_as_stored(frames[step].pixels(), feature), leaf, step)

    return Column(leaf, _PictureCells(leaf, len(frames), compressed))


def absent_column(feature: DeclaredFeature, length: int, message: str) -> Column:
    # The edit keeps a sink from copying the packets.
    edit = Edit(lambda pixels: pixels, lambda height, width: False)
    cell = Cell(VideoFrame(_AbsentClip(feature, message), 0), feature.leaf).edited(edit)
    return Column(feature.leaf, [cell] * length)


def derived_column(leaf: Leaf, episode_index: int, length: int) -> Column:
    if not leaf.per_step:
        return Column(leaf, np.array([episode_index], np.int64))
    return Column(leaf, np.arange(length) == (0 if leaf.path[-1] == "is_first" else length - 1))


def _embedded(feature: DeclaredFeature, files: np.ndarray, step: int) -> Cell:
    data, leaf = files[step], feature.leaf
    if leaf.kind == "image" and not is_tiff(data):
        _check_size(read_header(data)[1:3], feature)
        return Cell(data, leaf, step)
    return _ConvertedCell(_as_stored(decode_embedded(data, feature), feature), leaf, step, original=data)


def _as_stored(pixels: np.ndarray, feature: DeclaredFeature) -> bytes | np.ndarray:
    """Compressed, since a long episode's pixels would take gigabytes."""
    _check_size(pixels.shape[:2], feature)
    if pixels.shape != feature.shape:
        raise DataError(f"a frame has {pixels.shape[2]} channels, where {feature.shape[2]} are declared")
    leaf = feature.leaf
    if leaf.kind != "image":
        return pixels.reshape(leaf.shape)  # type: ignore[arg-type]
    return encode_jpeg(pixels) if leaf.encoding == "jpeg" else encode_png(pixels)


def _check_size(size: tuple[int, ...], feature: DeclaredFeature) -> None:
    if size != feature.shape[:2]:
        raise DataError(
            f"a frame is {size[0]}x{size[1]}, where {feature.shape[0]}x{feature.shape[1]} is declared"
        )
