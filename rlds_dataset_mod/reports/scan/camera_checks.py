"""Finds blank and frozen cameras while decoding as few frames as it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.mods.builtin.pictures import as_picture
from rlds_dataset_mod.reports.scan.findings import Finding
from rlds_dataset_mod.reports.scan.roles import short_key

# How far compression moves the 8-bit values of one colour, or of one frame that is repeated in a video.
_COMPRESSION_LEVELS = 4
# A camera that is slower than the controller repeats frames too, but not this often.
_LEAST_FROZEN_STEPS, _ALWAYS_FROZEN_STEPS = 8, 30
_LEAST_STEPS = 3


def camera_findings(column: Column, moves: np.ndarray, deep: bool) -> Iterator[Finding]:
    """`moves` says for each step whether the robot moves. Raises DataError for a frame that is damaged."""
    cells, key, picture = column.cells(), short_key(column.leaf), as_picture(column.leaf)
    assert picture is not None
    repeats = _repeats_by_pixels(cells) if deep else _repeats_by_bytes(cells)
    if picture.role == "mask":  # A mask may well be empty or stay the same.
        return
    if all(_is_blank(cells[step].value(), picture.row_axis) for step in np.flatnonzero(~repeats)):
        yield Finding("blank_camera", "every frame is one colour", key, 0)
        return
    needed = min(len(cells), max(_LEAST_FROZEN_STEPS, min(len(cells) // 4, _ALWAYS_FROZEN_STEPS)))
    starts = np.flatnonzero(~repeats)
    lengths = np.diff(starts, append=len(cells))
    for position in np.flatnonzero(lengths >= max(needed, _LEAST_STEPS)):
        start, length = int(starts[position]), int(lengths[position])
        if moves[start + 1 : start + length].sum() >= needed / 2:
            detail = f"the same frame for {length} steps while the robot moves"
            yield Finding("frozen_camera", detail, key, start)
            return


def _repeats_by_bytes(cells: Sequence[Cell]) -> np.ndarray:
    """For each step, whether it stores the same frame as the step before."""
    stored = [cell.stored for cell in cells]
    return np.array([False, *map(_is_same, stored, stored[1:])])


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    return first == second


def _repeats_by_pixels(cells: Sequence[Cell]) -> np.ndarray:
    """Each frame is held to the first of its run, so that a slow change adds up."""
    repeats, first = np.zeros(len(cells), bool), cells[0].value()
    for step in range(1, len(cells)):
        frame = cells[step].value()
        repeats[step] = _looks_the_same(first, frame)
        if not repeats[step]:
            first = frame
    return repeats


def _looks_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype != np.uint8 or first.shape != second.shape or not first.size:
        return _is_same(first, second)
    return bool((np.maximum(first, second) - np.minimum(first, second)).max() <= _COMPRESSION_LEVELS)


def _is_blank(frame: np.ndarray, row_axis: int) -> bool:
    if not frame.size:
        return True
    pixels = frame.reshape(np.prod(frame.shape[: row_axis + 2]), -1)
    tolerance = _COMPRESSION_LEVELS if frame.dtype == np.uint8 else 0
    # A few pixels settle it for almost every frame.
    return all((np.ptp(np.nan_to_num(part), axis=0) <= tolerance).all() for part in (pixels[::997], pixels))
