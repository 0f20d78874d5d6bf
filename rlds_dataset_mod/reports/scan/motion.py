"""When the robot moves, and when it is told to stand still."""

from __future__ import annotations

import re

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.vectors import is_float, width
from rlds_dataset_mod.reports.scan.roles import dimensions

_ACTION_TOLERANCE = 1e-4  # The default of drop_idle_steps.
_STATE_TOLERANCE = 1e-3  # Above the noise of a joint encoder, in metres or radians.
_SETTING_WORD = re.compile("grip|terminate|mode")


def state_moves(states: np.ndarray) -> np.ndarray:
    """For each step, whether the state differs from the one before."""
    return _changes(states, _STATE_TOLERANCE)


def idle_steps(leaves: list[Leaf], actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """A relative action is idle at zero, and an absolute one while it stays as it was."""
    is_setting = np.array([_is_setting(leaves, *dimension) for dimension in dimensions(leaves)])
    idle = np.zeros(len(actions), bool)
    if not is_setting.all():
        idle = np.linalg.norm(actions[:, ~is_setting], axis=1) < _ACTION_TOLERANCE
        idle &= ~_changes(actions[:, is_setting], 0)
    # A steady relative action also stays as it was. Only the state tells the two apart.
    if states.shape[1] and len(actions) > 1:
        is_held = ~_changes(actions, _ACTION_TOLERANCE) & ~state_moves(states)
        is_held[0] = is_held[1]
        idle |= is_held
    return idle


def _changes(values: np.ndarray, tolerance: float) -> np.ndarray:
    return np.asarray((np.abs(np.diff(values, axis=0, prepend=values[:1])) > tolerance).any(axis=1))


def _is_setting(leaves: list[Leaf], leaf: Leaf, position: int) -> bool:
    """Whether this dimension, like a gripper's, has some value other than zero at rest."""
    if len(leaves) == 1:
        return position == width(leaf) - 1 >= 2
    return not is_float(leaf.dtype) or bool(_SETTING_WORD.search(leaf.key))
