"""A camera's frames as files that a browser can show."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Json, Leaf
from rlds_dataset_mod.episodes.pictures import as_picture
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.images.display import Range, colour_to_rgb, depth_range, depth_to_rgb, mask_to_rgb
from rlds_dataset_mod.images.encode import encode_jpeg, encode_png
from rlds_dataset_mod.reports.scan.roles import short_key

_FRAMES_FOR_A_RANGE, _MOST_FRAMES_TRIED = 3, 64
# A browser turns a JPEG or a PNG as its EXIF data says, which no trainer does.
_EXIF_MARKS = (b"Exif\0\0", b"eXIf")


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
        with suppress(RldsModError, IndexError):
            cell = self._as_stored(0)
            if header := cell.header():
                stored_as, height, width = header.format, header.height, header.width
            else:
                stored_as, (height, width) = "", self._frame(cell).shape[:2]
            if cell.is_encoded and self._cells[0].header() and not self._cells[0].is_encoded:
                stored_as = ""  # An edited video, whose codec depends on the format that is written.
            details = f"{height}x{width} {stored_as}".strip() + self._describe_limits()
            description |= {"height": height, "width": width, "details": details}
        return description

    def file(self, step: int) -> bytes:
        """A colour JPEG or PNG as it is stored; any other frame drawn in colour. Raises RldsModError."""
        cell = self._as_stored(step)
        if self._leaf.kind == "image" and cell.is_encoded and self._is_plain_colour and not self._has_alpha:
            file = bytes(cell.encode(self._leaf)[0])
            has_exif = any(mark in file for mark in _EXIF_MARKS)
            return encode_png(self._frame(cell)) if has_exif else file
        frame = self._frame(cell)
        if not frame.size:
            raise DataError("the frame has no pixels")
        if self._picture.role == "mask" and _is_plane(frame):
            return encode_png(mask_to_rgb(frame[..., 0]))
        if self._depths is not None:
            return encode_jpeg(depth_to_rgb(frame[..., 0], self._limits or depth_range(frame[..., 0])))
        return encode_jpeg(colour_to_rgb(frame))

    def _describe_limits(self) -> str:
        if not self._limits:
            return "" if self._depths is None else ", only holes found"
        low, high = (f"{limit:.5g}" for limit in self._limits)
        return f", {low} to {high}" if low != high else f", {low} throughout"

    @property
    def _is_plain_colour(self) -> bool:
        return (self._picture.role, self._leaf.dtype) == ("colour", np.uint8)

    @property
    def _has_alpha(self) -> bool:
        return self._leaf.shape[2] not in (1, 3)

    @cached_property
    def _depths(self) -> np.ndarray | None:
        """The values of a few frames, without their holes. None unless the frames are drawn as depth."""
        if self._picture.role == "mask" or self._is_plain_colour:
            return None
        last = len(self) - 1
        # A sensor may give only holes for a while.
        steps = [0, last // 2, last, *np.linspace(0, last, _MOST_FRAMES_TRIED).astype(int).tolist()]
        found: list[np.ndarray] = []
        for step in dict.fromkeys(steps):
            with suppress(RldsModError, IndexError):
                if not _is_plane(frame := self._frame(self._as_stored(step))):
                    return None
                plane = frame[..., 0]
                found.append(plane[np.isfinite(plane) & (plane != 0)])
            if sum(depths.size > 0 for depths in found) == _FRAMES_FOR_A_RANGE:
                break
        return np.concatenate(found) if found else None

    @cached_property
    def _limits(self) -> Range | None:
        """For depth, the range of the colours. It is one for all frames, or they would flicker."""
        if self._depths is None or not self._depths.size:
            return None
        return depth_range(self._depths, self._before._limits if self._before else None)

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
