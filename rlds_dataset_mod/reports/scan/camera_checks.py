"""Finds blank and frozen cameras while decoding as few frames as it can."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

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
# Two files whose sizes differ by more than this share do not hold the same picture.
_SIZE_CHANGE_OF_ONE_PICTURE = 0.03
# A few pixels settle most questions about a frame. A prime stride keeps them out of one column.
_PIXEL_STRIDES = (97, 1)


def frame_sizes(column: Column) -> np.ndarray:
    """The bytes of each encoded frame, and zeros for frames that are stored as arrays."""
    cells = column.cells()
    if isinstance(cells[0].stored, np.ndarray):  # Each might have to be read from its file.
        return np.zeros(len(cells), np.int64)
    return np.array([len(cell.stored) for cell in cells], np.int64)


def camera_findings(column: Column, sizes: np.ndarray, moves: np.ndarray, deep: bool) -> Iterator[Finding]:
    """Takes each step's `frame_sizes`, and whether the robot moves. Raises DataError for a damaged frame."""
    cells, key, picture = column.cells(), short_key(column.leaf), as_picture(column.leaf)
    assert picture is not None
    if picture.role == "mask" and not deep:  # A mask may well be empty or stay the same.
        return

    @functools.lru_cache(2)
    def pixels(step: int) -> np.ndarray:
        frame = cells[step].value()
        return frame.reshape(math.prod(frame.shape[: picture.row_axis + 2]), -1) if frame.size else frame

    needed = min(len(cells), max(_LEAST_FROZEN_STEPS, min(len(cells) // 4, _ALWAYS_FROZEN_STEPS)))
    # A camera that freezes usually stays so. In a video that gives similar frames, not equal bytes.
    end = max(int(np.flatnonzero(moves).max(initial=0)), needed - 1)
    start = end - needed + 1
    repeats = _repeats_by_bytes(cells, sizes)
    may_be_alike = np.ptp(sizes[start : end + 1]) <= _SIZE_CHANGE_OF_ONE_PICTURE * sizes[end]
    is_settled = repeats[start + 1 : end + 1].all() or not may_be_alike
    if deep or (not is_settled and _look_alike(pixels(start), pixels(end))):
        repeats = _repeats_by_pixels(pixels, len(cells))
    if picture.role == "mask":
        return
    starts = np.flatnonzero(~repeats)
    if all(_is_blank(pixels(step)) for step in [end, *starts.tolist()]):
        yield Finding("blank_camera", "every frame is one colour", key, 0)
        return
    lengths = np.diff(starts, append=len(cells))
    for run in np.flatnonzero(lengths >= max(needed, _LEAST_STEPS)):
        first, length = int(starts[run]), int(lengths[run])
        if moves[first + 1 : first + length].sum() >= needed / 2:
            detail = f"the same frame for {length} steps while the robot moves"
            yield Finding("frozen_camera", detail, key, first)
            return


def _repeats_by_bytes(cells: Sequence[Cell], sizes: np.ndarray) -> np.ndarray:
    """For each step, whether it stores the same frame as the step before."""

    @functools.lru_cache(1)
    def stored(step: int) -> bytes:
        frame = cells[step].stored
        return frame.tobytes() if isinstance(frame, np.ndarray) else bytes(frame)

    repeats = np.zeros(len(cells), bool)
    for step in (np.flatnonzero(sizes[1:] == sizes[:-1]) + 1).tolist():
        repeats[step] = stored(step - 1) == stored(step)
    return repeats


def _repeats_by_pixels(pixels: Callable[[int], np.ndarray], steps: int) -> np.ndarray:
    """Each frame is held to the first of its run, so that a slow change adds up."""
    repeats, first = np.zeros(steps, bool), pixels(0)
    for step in range(1, steps):
        repeats[step] = _look_alike(first, pixels(step))
        if not repeats[step]:
            first = pixels(step)
    return repeats


def _look_alike(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype != np.uint8 or first.shape != second.shape:
        return first.tobytes() == second.tobytes()
    differences = (np.abs(first[::stride].astype(np.int16) - second[::stride]) for stride in _PIXEL_STRIDES)
    return all((difference <= _COMPRESSION_LEVELS).all() for difference in differences)


def _is_blank(pixels: np.ndarray) -> bool:
    tolerance = _COMPRESSION_LEVELS if pixels.dtype == np.uint8 else 0
    spreads = (np.ptp(np.nan_to_num(pixels[::stride]), axis=0) for stride in _PIXEL_STRIDES)
    return not pixels.size or all((spread <= tolerance).all() for spread in spreads)
