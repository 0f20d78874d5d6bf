"""When the robot moves, and when it is told to stand still."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.vectors import is_float, width

_ACTION_TOLERANCE = 1e-4  # The default of drop_idle_steps.
_STATE_TOLERANCE = 1e-3  # Above the noise of a joint encoder, in metres or radians.
_SETTING_WORD = re.compile("grip|terminate|mode")

WAITING_TOLERANCE = 0.02  # A share of the range that a dimension covers in the episode.
_LEAST_WAITING_STEPS = 3
# Fewer turns than this are no jitter: a gripper opens and closes a few times.
_LEAST_TURNS = 8
# Noise spreads over about this many times its typical step.
_JITTER_SPREAD = 8


def state_moves(states: np.ndarray) -> np.ndarray:
    """For each step, whether the state differs from the one before."""
    return _changes(states, _STATE_TOLERANCE)


def idle_steps(
    leaves: list[Leaf], actions: np.ndarray, states: np.ndarray, tolerance: float = WAITING_TOLERANCE
) -> np.ndarray:
    """A relative action is idle at zero, and an absolute one while it stays as it was."""
    is_setting = _settings(leaves)
    idle = np.zeros(len(actions), bool)
    if not is_setting.all():
        idle = np.linalg.norm(actions[:, ~is_setting], axis=1) < _ACTION_TOLERANCE
        idle &= ~_changes(actions[:, is_setting], 0)
    # A steady relative action also stays as it was. Only the state tells the two apart.
    if states.shape[1] and len(actions) > 1:
        is_held = ~_changes(actions, _ACTION_TOLERANCE) & ~state_moves(states)
        is_held[0] = is_held[1]
        idle |= is_held | waiting_steps([actions, states], tolerance)
    return idle


def waiting_steps(features: Sequence[np.ndarray], tolerance: float) -> np.ndarray:
    """The steps before any dimension leaves its first value, and those after all have reached their last.

    Each dimension must stay in a band, rather than change little on each step, so a slow move is not waiting.
    """
    values = np.hstack(features)
    waiting = np.zeros(len(values), bool)
    with np.errstate(invalid="ignore"):
        # No band is wider than this, so an episode that moves at both ends needs no closer look.
        widest = tolerance * np.ptp(values, axis=0).max()
        ends = values[:_LEAST_WAITING_STEPS], values[-_LEAST_WAITING_STEPS:]
        if all(np.ptp(end, axis=0).max() > widest for end in ends):
            return waiting
        bands = np.hstack([_band_widths(feature, tolerance) for feature in features])
        before, after = _steps_within(values, bands), _steps_within(values[::-1], bands)
    if before >= _LEAST_WAITING_STEPS:
        waiting[:before] = True
    if after >= _LEAST_WAITING_STEPS:
        waiting[len(values) - after + 1 :] = True  # The step that arrives still moves.
    return waiting


def _steps_within(values: np.ndarray, bands: np.ndarray) -> int:
    spreads = np.maximum.accumulate(values) - np.minimum.accumulate(values)
    return int((spreads <= bands).all(axis=1).sum())


def _band_widths(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Each dimension is judged by its own range, since millimetres may stand beside a gripper's 0 to 1.

    The range of an unused joint is all jitter, so jitter widens a band, up to that of the widest dimension.
    """
    own = tolerance * np.ptp(np.where(np.isfinite(values), values, np.nan), axis=0)
    return np.asarray(np.clip(_JITTER_SPREAD * _jitter(values), own, own.max()))


def _jitter(values: np.ndarray) -> np.ndarray:
    """For each dimension, the median step at which it turns back. A real move slows down before it turns."""
    steps = np.diff(values, axis=0, prepend=values[:1])
    columns = np.arange(steps.shape[1])
    last_moves = np.maximum.accumulate(np.where(steps != 0, np.arange(len(steps))[:, None], 0))
    earlier = steps[np.roll(last_moves, 1, axis=0), columns]
    turns = steps * earlier < 0
    sizes = np.sort(np.where(turns, np.minimum(abs(steps), abs(earlier)), np.inf), axis=0)
    counts = turns.sum(axis=0)
    return np.where(counts >= _LEAST_TURNS, sizes[counts // 2, columns], 0)


def _changes(values: np.ndarray, tolerance: float) -> np.ndarray:
    changes = np.zeros(len(values), bool)
    changes[1:] = (np.abs(values[1:] - values[:-1]) > tolerance).any(axis=1)
    return changes


def _settings(leaves: list[Leaf]) -> np.ndarray:
    """For each dimension, whether it has some value other than zero at rest, like a gripper's."""
    widths = [width(leaf) for leaf in leaves]
    if len(leaves) == 1:
        return np.asarray(np.arange(widths[0]) == max(widths[0] - 1, 2))
    return np.repeat(
        [not is_float(leaf.dtype) or bool(_SETTING_WORD.search(leaf.key)) for leaf in leaves], widths
    )
