"""A camera's frames as files that a browser can show."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.images.decode import read_header
from rlds_dataset_mod.images.display import Range, colour_to_rgb, depth_range, depth_to_rgb, mask_to_rgb
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png
from rlds_dataset_mod.mods.builtin.pictures import as_picture
from rlds_dataset_mod.reports.scan.roles import short_key


class CameraFrames:
    """One picture feature of one episode. `before` is the same camera ahead of the mods."""

    def __init__(self, leaf: Leaf, column: Column, before: CameraFrames | None = None) -> None:
        picture = as_picture(leaf)
        assert picture is not None
        self._leaf, self._cells, self._picture, self._before = leaf, column.cells(), picture, before

    def __len__(self) -> int:
        return len(self._cells)

    def describe(self) -> Json:
        """Goes by the first frame. Without one that can be read, there is no size."""
        description: Json = {"key": short_key(self._leaf), "height": 0, "width": 0, "details": ""}
        with suppress(DataError, IndexError):
            cell = self._as_stored(0)
            if self._leaf.kind == "image" and isinstance(cell.stored, bytes | memoryview):
                stored_as, height, width, *_ = read_header(cell.stored)
            else:
                stored_as, (height, width) = "", self._frame(cell).shape[:2]
            limits = ", {:.5g} to {:.5g}".format(*self._limits) if self._limits else ""
            details = f"{height}x{width} {stored_as}".strip() + limits
            description |= {"height": height, "width": width, "details": details}
        return description

    def file(self, step: int) -> bytes:
        """A colour JPEG or PNG as it is stored; any other frame drawn in colour. Raises DataError."""
        cell = self._as_stored(step)
        is_file = self._leaf.kind == "image" and isinstance(cell.stored, bytes | memoryview)
        if (
            is_file
            and self._picture.role == "colour"
            and self._leaf.dtype == np.uint8
            and not self._has_alpha
        ):
            return bytes(cell.stored)
        frame = self._frame(cell)
        if not frame.size:
            raise DataError("the frame has no pixels")
        if self._picture.role == "mask" and _is_plane(frame):
            return encode_png(mask_to_rgb(frame[..., 0]))
        return encode_jpeg(
            depth_to_rgb(frame[..., 0], self._limits) if self._limits else colour_to_rgb(frame)
        )

    @property
    def _has_alpha(self) -> bool:
        return self._leaf.shape[2] not in (1, 3)

    @cached_property
    def _limits(self) -> Range | None:
        """For depth, the range of the colours. It is one for all frames, or they would flicker."""
        if self._picture.role == "mask" or (self._picture.role, self._leaf.dtype) == ("colour", np.uint8):
            return None
        frames = []
        for step in {0, len(self) // 2, len(self) - 1}:
            with suppress(DataError):
                frames.append(self._frame(self._as_stored(step)))
        if not frames or not all(map(_is_plane, frames)):
            return None
        depths = np.concatenate([frame[..., 0].ravel() for frame in frames])
        return depth_range(depths, self._before._limits if self._before else None)

    def _as_stored(self, step: int) -> Cell:
        """After mods, what the new dataset would store, so that compression shows too."""
        cell = self._cells[step]
        is_as_stored = not cell.edits and cell.leaf == self._leaf
        if self._leaf.kind != "image" or is_as_stored:
            return cell
        return Cell(cell.encode(self._leaf)[0], self._leaf, step)

    def _frame(self, cell: Cell) -> np.ndarray:
        """(height, width, channels); of a stack of frames, the first."""
        value = cell.value()[(0,) * self._picture.row_axis]
        return value if value.ndim == 3 else value[..., None]


def _is_plane(frame: np.ndarray) -> bool:
    # Depth is sometimes stored as three equal channels.
    return frame.shape[2] < 3 or bool((frame == frame[..., :1]).all())
