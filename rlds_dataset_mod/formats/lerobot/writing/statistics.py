"""The statistics that trainers normalise with, for an episode and for the whole dataset.

A summary has a row for each of `stat_names`, and a column for each number of a feature.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import V3, DeclaredFeature

MOMENTS = ("min", "max", "mean", "std")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
COUNT = "count"
_SHARES = np.array([*QUANTILES.values()])
# What one feature may keep for its quantiles. Past this they are those of an even sample of all its rows.
MAX_KEPT_ROWS, _MAX_KEPT_VALUES, _MIN_KEPT_ROWS = 1 << 18, 1 << 22, 1 << 10
KEPT_PIXELS_A_FRAME = 8
_GRID_SIDE = 32
# Of a feature's largest value. lerobot sums in float32.
_ROUNDING = 1e-4


def stat_names(version: str) -> tuple[str, ...]:
    return (*MOMENTS, *QUANTILES, COUNT) if version == V3 else (*MOMENTS, COUNT)


def stat_shape(feature: DeclaredFeature, version: str) -> tuple[int, ...]:
    if feature.is_picture:
        return (1 if version == V3 and feature.shape[2] == 1 else 3, 1, 1)
    return feature.shape[-1:] if version == V3 else feature.shape


def summarise(rows: np.ndarray, version: str, frames: int) -> np.ndarray:
    columns = np.ascontiguousarray(rows.T, np.float64)
    summary = np.empty((len(stat_names(version)), len(columns)))
    with np.errstate(invalid="ignore", over="ignore"):
        mean = columns.sum(1) / len(rows)
        deviation = np.sqrt(np.square(columns - mean[:, None]).sum(1) / len(rows))
        summary[: len(MOMENTS)] = columns.min(1), columns.max(1), mean, deviation
        if version == V3:
            summary[len(MOMENTS) : -1] = _quantiles(columns)
    summary[-1] = frames
    return summary


def summarise_episodes(values: np.ndarray, bounds: np.ndarray, version: str) -> np.ndarray:
    """A row of statistics for each episode, from one number for each step. `bounds` lie between episodes."""
    starts, lengths = bounds[:-1], np.diff(bounds)
    ordered = values[np.lexsort((values, starts.repeat(lengths)))].astype(np.float64)
    mean = np.add.reduceat(ordered, starts) / lengths
    deviation = np.sqrt(np.add.reduceat((ordered - mean.repeat(lengths)) ** 2, starts) / lengths)
    places = _SHARES[:, None] * (lengths - 1)
    below, above = ordered[starts + places.astype(int)], ordered[starts + np.ceil(places).astype(int)]
    quantiles = below + (above - below) * (places % 1) if version == V3 else ()
    return np.column_stack([ordered[starts], ordered[bounds[1:] - 1], mean, deviation, *quantiles, lengths])


def pooled(summaries: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The moments of several episodes together. `summaries` has the episodes on its first axis."""
    least, most, means, deviations = summaries[:, : len(MOMENTS)].swapaxes(0, 1)
    shares = frames / frames.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        mean = shares @ means
        deviation = np.sqrt(shares @ (deviations**2 + (means - mean) ** 2))
    return np.array([least.min(0), most.max(0), mean, deviation])


def as_json(summary: np.ndarray, shape: tuple[int, ...], version: str) -> Json:
    values = summary[:-1].reshape(-1, *shape).tolist()
    return dict(zip(stat_names(version), [*values, [int(summary[-1, 0])]], strict=True))


def from_json(stored: object, shape: tuple[int, ...], version: str) -> np.ndarray:
    """A summary with NaN for each statistic that is absent or does not fit the feature."""
    names, width = stat_names(version), math.prod(shape)
    summary = np.full((len(names), width), np.nan)
    if isinstance(stored, Mapping):
        for row, name in enumerate(names):
            try:
                summary[row] = np.array(stored[name], np.float64).reshape(1 if name == COUNT else width)
            except (KeyError, TypeError, ValueError):
                continue
    return summary


def completed(stored: np.ndarray, computed: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(stored), stored, computed)


def kept_if_true(stored: np.ndarray, computed: np.ndarray) -> np.ndarray:
    """The source's statistics if they still describe the values, and otherwise the new ones."""
    moments = slice(len(MOMENTS))
    with np.errstate(invalid="ignore"):
        agree = np.abs(stored[moments] - computed[moments]) <= _ROUNDING * np.abs(computed[:2]).max(0)
    return completed(stored, computed) if agree.all() else computed


def sampled_steps(steps: int, most: int) -> set[int]:
    count = min(steps, most)
    return {round(number * (steps - 1) / max(count - 1, 1)) for number in range(count)}


def sampled_pixels(frame: np.ndarray, channels: int) -> np.ndarray:
    """A grid of pixels as rows, in the range that lerobot's reader gives them."""
    stride = max(min(frame.shape[:2]) // _GRID_SIDE, 1)
    grid = frame[stride // 2 :: stride, stride // 2 :: stride, :channels]
    rows = np.broadcast_to(grid, (*grid.shape[:2], channels)).reshape(-1, channels).astype(np.float32)
    is_colour = frame.dtype == np.uint8 or frame.shape[2] == 3
    return rows / np.iinfo(frame.dtype).max if is_colour else rows


def pixels_like(summary: np.ndarray, count: int) -> np.ndarray:
    """Rows that have the quantiles of `summary`, to stand for a camera that is not decoded."""
    values = np.vstack([summary[0], summary[len(MOMENTS) : -1], summary[1]])
    shares = (np.arange(count) + 0.5) / count
    columns = [np.interp(shares, [0, *_SHARES, 1], channel) for channel in values.T]
    return np.column_stack(columns).astype(np.float32)


def _quantiles(columns: np.ndarray) -> np.ndarray:
    """As np.quantile along the second axis, whose fixed cost would be most of a short episode's export."""
    ordered, places = np.sort(columns).T, _SHARES * (columns.shape[1] - 1)
    below, above = ordered[places.astype(int)], ordered[np.ceil(places).astype(int)]
    return below + (above - below) * (places % 1)[:, None]


class Totals(NamedTuple):
    """What the dataset's statistics need of one feature in some consecutive episodes.

    Its quantiles are those of the values themselves. Averaging the episodes' would pull them inwards.
    """

    moments: np.ndarray
    frames: int
    sample: np.ndarray  # Their share of the rows that are kept for the quantiles.

    @classmethod
    def of(cls, moments: np.ndarray, rows: np.ndarray, frames: range, total_frames: int) -> Totals:
        """`frames` are these episodes' places in the dataset."""
        capacity = min(max(_MAX_KEPT_VALUES // rows.shape[1], _MIN_KEPT_ROWS), MAX_KEPT_ROWS)
        if total_frames * (len(rows) // len(frames)) > capacity:
            # So the whole sample is full, and favours no part of the dataset.
            count = capacity * frames.stop // total_frames - capacity * frames.start // total_frames
            rows = rows[np.random.default_rng(frames.start).choice(len(rows), count, replace=False)]
        return cls(moments[: len(MOMENTS)], len(frames), rows.copy())

    @classmethod
    def joined(cls, pieces: Sequence[Totals]) -> Totals:
        moments, frames, samples = zip(*pieces, strict=True)
        return cls(pooled(np.array(moments), np.array(frames)), sum(frames), np.concatenate(samples))

    def summary(self) -> np.ndarray:
        """With quantiles, as in version 3.0."""
        with np.errstate(invalid="ignore"):
            quantiles = _quantiles(self.sample.T.astype(np.float64))
        return np.vstack([self.moments, quantiles, np.full(quantiles.shape[1], self.frames)])
