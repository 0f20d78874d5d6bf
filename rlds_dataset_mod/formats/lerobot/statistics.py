"""The statistics that trainers normalise with, for an episode and for the whole dataset."""

from __future__ import annotations

import math

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import V3, DeclaredFeature

_MOMENTS = ("min", "max", "mean", "std")
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
# What one feature may keep for its quantiles. Past this they are those of an even sample of all its rows.
MAX_KEPT_ROWS, _MAX_KEPT_VALUES, _MIN_KEPT_ROWS = 1 << 18, 1 << 22, 1 << 10
SAMPLED_FRAMES = 32
KEPT_PIXELS_A_FRAME = 8
_GRID_SIDE = 32


def stat_names(version: str) -> tuple[str, ...]:
    return (*_MOMENTS, *_QUANTILES) if version == V3 else _MOMENTS


def stat_shape(feature: DeclaredFeature, version: str) -> tuple[int, ...] | None:
    """None for a feature that gets no statistics."""
    if feature.is_picture:
        return (1 if version == V3 and feature.shape[2] == 1 else 3, 1, 1)
    # lerobot refuses to merge statistics under such a key unless they are shaped as a camera's.
    if feature.dtype == "string" or "image" in feature.key:
        return None
    return feature.shape[-1:] if version == V3 else feature.shape


def summarise(rows: np.ndarray, version: str) -> np.ndarray:
    """One row for each of `stat_names`, with a value for each column of `rows`."""
    columns = np.ascontiguousarray(rows.T, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        moments = [columns.min(1), columns.max(1), columns.mean(1), columns.std(1)]
        return np.vstack([*moments, _quantiles(columns)] if version == V3 else moments)


def as_json(summary: np.ndarray, shape: tuple[int, ...], frames: int, version: str) -> Json:
    values = summary.reshape(-1, *shape).tolist()
    return {**dict(zip(stat_names(version), values, strict=True)), "count": [frames]}


def sampled_steps(steps: int) -> set[int]:
    return set(np.linspace(0, steps - 1, min(steps, SAMPLED_FRAMES)).round().astype(int).tolist())


def sampled_pixels(frame: np.ndarray, channels: int) -> np.ndarray:
    """A grid of pixels as rows, in the range that lerobot's reader gives them."""
    stride = max(min(frame.shape[:2]) // _GRID_SIDE, 1)
    grid = frame[stride // 2 :: stride, stride // 2 :: stride, :channels]
    rows = np.broadcast_to(grid, (*grid.shape[:2], channels)).reshape(-1, channels).astype(np.float32)
    return rows / 255 if frame.dtype == np.uint8 else rows


def _quantiles(columns: np.ndarray) -> np.ndarray:
    """As np.quantile along the second axis, whose fixed cost would be most of a short episode's export."""
    ordered, places = np.sort(columns).T, np.array([*_QUANTILES.values()]) * (columns.shape[1] - 1)
    below, above = ordered[places.astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)[:, None]


class DatasetStatistics:
    """One feature's statistics over all episodes, in bounded memory.

    Its quantiles are those of the values themselves. Averaging the episodes' would pull them inwards.
    """

    def __init__(self, shape: tuple[int, ...], total_frames: int) -> None:
        self._shape, self._total_frames = shape, total_frames
        width = math.prod(shape)
        self._least, self._most = np.full(width, np.inf), np.full(width, -np.inf)
        self._mean, self._squares = np.zeros(width), np.zeros(width)
        self._frames = self._filled = 0
        self._kept: np.ndarray | None = None
        self._capacity = min(max(_MAX_KEPT_VALUES // width, _MIN_KEPT_ROWS), MAX_KEPT_ROWS)
        self._random = np.random.default_rng(0)

    def add(self, summary: np.ndarray, rows: np.ndarray, frames: int) -> None:
        least, most, mean, deviation = summary[: len(_MOMENTS)]
        self._least, self._most = np.minimum(self._least, least), np.maximum(self._most, most)
        with np.errstate(invalid="ignore", over="ignore"):
            shift, share = mean - self._mean, frames / (self._frames + frames)
            self._squares += frames * deviation**2 + self._frames * share * shift**2
            self._mean += share * shift
        self._frames += frames

        total_rows = self._total_frames * (len(rows) // frames)
        if self._kept is None:
            self._kept = np.empty((min(total_rows, self._capacity), rows.shape[1]), rows.dtype)
        if total_rows > self._capacity:
            # The sample's size follows the rows seen, so it ends full and favours no part of the dataset.
            count = self._capacity * self._frames // self._total_frames - self._filled
            rows = rows[self._random.permutation(len(rows))[:count]]
        self._kept[self._filled : self._filled + len(rows)] = rows
        self._filled += len(rows)

    def as_json(self) -> Json:
        assert self._kept is not None
        with np.errstate(invalid="ignore"):
            quantiles = _quantiles(self._kept[: self._filled].T.astype(np.float64))
        summary = [self._least, self._most, self._mean, np.sqrt(self._squares / self._frames), quantiles]
        return as_json(np.vstack(summary), self._shape, self._frames, V3)
