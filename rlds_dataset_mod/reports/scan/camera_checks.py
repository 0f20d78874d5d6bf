"""Finds blank and frozen cameras while decoding as few frames as it can."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.pictures import as_picture
from rlds_dataset_mod.images.video import VideoFrame
from rlds_dataset_mod.records.framing import Buffer
from rlds_dataset_mod.reports.scan.findings import Finding
from rlds_dataset_mod.reports.scan.roles import short_key

# How far compression moves the 8-bit values of one colour, or of one frame that is repeated in a video.
_COMPRESSION_LEVELS = 4
_FILTERED_SHARE = 0.01
# A camera that is slower than the controller repeats frames too, but not this often.
_LEAST_FROZEN_STEPS, _ALWAYS_FROZEN_STEPS = 8, 30
_LEAST_STEPS = 3
# Two files whose sizes differ by more than this share do not hold the same picture.
_SIZE_CHANGE_OF_ONE_PICTURE = 0.03
# A video stores a repeated frame in at most this many bytes, plus this share of a keyframe's.
_BYTES_OF_REPEAT, _SHARE_OF_REPEAT = 64, 0.1
# A few pixels settle most questions about a frame. A prime stride keeps them out of one column.
_PIXEL_STRIDES = (97, 1)


class _Sample(NamedTuple):
    steps: list[int]  # The camera is blank if these are.
    suspects: list[tuple[int, int]]  # Pairs of steps between which it may be frozen.


def frame_sizes(column: Column) -> np.ndarray:
    """The bytes of each encoded frame or packet, and zeros for frames that are stored as arrays."""
    cells = column.cells()
    if isinstance(cells[0].stored, np.ndarray):  # Each might have to be read from its file.
        return np.zeros(len(cells), np.int64)
    return np.array([_stored_size(cell.stored) for cell in cells], np.int64)


def _stored_size(stored: Buffer | np.ndarray | VideoFrame) -> int:
    return int(stored.clip.packets["size"][stored.packet]) if isinstance(stored, VideoFrame) else len(stored)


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
    repeats = _repeats_by_pixels(pixels, len(cells)) if deep else _repeats_by_bytes(cells, sizes)
    if picture.role == "mask":
        return
    if deep:
        sample = _Sample((~repeats).nonzero()[0].tolist(), [])
    elif frames := _video_frames(cells):
        sample = _sample_of_video(frames, sizes, needed)
    else:
        sample = _sample_of_images(sizes, repeats, moves, needed)
    if all(_is_blank(pixels(step)) for step in sample.steps):
        yield Finding("blank_camera", "every frame is one colour", key, 0)
        return
    in_motion = ((first, last) for first, last in sample.suspects if moves[first + 1 : last + 1].any())
    if any(_look_alike(pixels(first), pixels(last)) for first, last in in_motion):
        repeats = _repeats_by_pixels(pixels, len(cells))
    if not repeats.any():
        return
    starts = np.flatnonzero(~repeats)
    lengths = np.diff(starts, append=len(cells))
    for run in np.flatnonzero(lengths >= max(needed, _LEAST_STEPS)):
        first, length = int(starts[run]), int(lengths[run])
        if moves[first + 1 : first + length].sum() >= needed / 2:
            detail = f"the same frame for {length} steps while the robot moves"
            yield Finding("frozen_camera", detail, key, first)
            return


def _sample_of_images(sizes: np.ndarray, repeats: np.ndarray, moves: np.ndarray, needed: int) -> _Sample:
    """A camera that freezes usually stays so. Frames that came from a video are similar, not equal."""
    end = max([needed - 1, *moves.nonzero()[0][-1:].tolist()])
    start = end - needed + 1
    last_sizes = sizes[start : end + 1].tolist()
    may_be_alike = max(last_sizes) - min(last_sizes) <= _SIZE_CHANGE_OF_ONE_PICTURE * last_sizes[-1]
    is_suspect = may_be_alike and needed >= _LEAST_STEPS and not repeats[start + 1 : end + 1].all()
    return _Sample([end, *(~repeats).nonzero()[0].tolist()], [(start, end)] * is_suspect)


def _sample_of_video(frames: list[VideoFrame], sizes: np.ndarray, needed: int) -> _Sample:
    """Any `needed` steps in a row hold two of the sample. The largest packet would show a lone picture."""
    is_keyframe = np.array([frame.clip.packets["is_keyframe"][frame.packet] for frame in frames])
    steps = _sampled_steps(is_keyframe, max(needed // 2, 1))
    suspects = [pair for pair in itertools.pairwise(steps) if _may_repeat(sizes, is_keyframe, *pair)]
    return _Sample([*steps, int(sizes.argmax())], suspects)


def _video_frames(cells: Sequence[Cell]) -> list[VideoFrame]:
    """Empty unless every cell is a place in a video."""
    stored = (cell.stored for cell in cells)
    frames = list(itertools.takewhile(lambda frame: isinstance(frame, VideoFrame), stored))
    return cast(list[VideoFrame], frames) if len(frames) == len(cells) else []


def _sampled_steps(is_keyframe: np.ndarray, gap: int) -> list[int]:
    """At most `gap` apart. Keyframes where there are some, since they can be decoded alone."""
    steps = [0]
    while (ahead := is_keyframe[steps[-1] + 1 : steps[-1] + 1 + gap]).size:
        steps.append(steps[-1] + 1 + int(np.flatnonzero(ahead)[-1] if ahead.any() else len(ahead) - 1))
    return steps


def _may_repeat(sizes: np.ndarray, is_keyframe: np.ndarray, first: int, last: int) -> bool:
    """Whether a video's packets are as they would be if steps `first` to `last` showed one picture."""
    steps = np.arange(first, last + 1)
    whole, changes = sizes[steps[is_keyframe[steps]]], sizes[steps[1:][~is_keyframe[steps[1:]]]]
    if len(changes):
        keyframe = sizes[is_keyframe].max(initial=0)
        return bool(np.median(changes) <= _BYTES_OF_REPEAT + _SHARE_OF_REPEAT * keyframe)
    return bool(np.ptp(whole) <= _BYTES_OF_REPEAT + _SIZE_CHANGE_OF_ONE_PICTURE * whole[-1])


def _repeats_by_bytes(cells: Sequence[Cell], sizes: np.ndarray) -> np.ndarray:
    """For each step, whether it stores the same frame as the step before."""

    @functools.lru_cache(1)
    def stored(step: int) -> bytes:
        frame = cells[step].stored
        if isinstance(frame, VideoFrame):
            return frame.fingerprint()
        return frame.tobytes() if isinstance(frame, np.ndarray) else bytes(frame)

    repeats = np.zeros(len(cells), bool)
    for step in ((sizes[1:] == sizes[:-1]).nonzero()[0] + 1).tolist():
        repeats[step] = stored(step - 1) == stored(step)
    return repeats


def _repeats_by_pixels(pixels: Callable[[int], np.ndarray], steps: int) -> np.ndarray:
    """Each frame is held to the first of its run, so that a slow change adds up."""
    repeats, first = np.zeros(steps, bool), pixels(0)
    for step in range(1, steps):
        repeats[step] = _look_alike(first, pixels(step)) or (
            # Between two equal keyframes, AV1's filters may change a few pixels a lot.
            step + 1 < steps
            and _look_alike(first, pixels(step), _FILTERED_SHARE)
            and _look_alike(first, pixels(step + 1))
        )
        if not repeats[step]:
            first = pixels(step)
    return repeats


def _look_alike(first: np.ndarray, second: np.ndarray, share: float = 0) -> bool:
    """`share` of the values may differ."""
    if first.dtype != np.uint8 or first.shape != second.shape:
        return first.tobytes() == second.tobytes()
    differences = (np.abs(first[::stride].astype(np.int16) - second[::stride]) for stride in _PIXEL_STRIDES)
    return all(np.count_nonzero(d > _COMPRESSION_LEVELS) <= share * d.size for d in differences)


def _is_blank(pixels: np.ndarray) -> bool:
    tolerance = _COMPRESSION_LEVELS if pixels.dtype == np.uint8 else 0
    spreads = (np.ptp(np.nan_to_num(pixels[::stride]), axis=0) for stride in _PIXEL_STRIDES)
    return not pixels.size or all((spread <= tolerance).all() for spread in spreads)
