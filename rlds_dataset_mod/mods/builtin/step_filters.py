"""Mods that drop steps."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import as_numbers, is_float
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import StepFilter
from rlds_dataset_mod.mods.builtin.by_role import action_key


class DropIdleSteps(StepFilter):
    """Drops steps whose action is under `threshold` and leaves the gripper, its last element, as it was."""

    _depends_on_image_sizes = False

    def __init__(self, threshold: float = 1e-4, key: str = "action", carry: bool = False) -> None:
        if not threshold >= 0:
            raise ValueError(f"threshold must be at least 0, not {threshold}")
        self._threshold, self._key, self.carry = threshold, key, carry

    def prepare(self, schema: Schema) -> Schema:
        leaf = self._leaf = schema.leaf(action_key(schema, self._key, self.note))
        is_vector = len(leaf.shape) == 1 and (leaf.shape[0] or 0) >= 2
        has_numbers = leaf.is_numeric or is_float(leaf.dtype)
        if not (leaf.per_step and len(leaf.levels) == 1 and has_numbers and is_vector):
            raise RldsModError(
                f"{leaf.key} is {leaf.describe()}; it needs one vector a step, ending with the gripper."
            )
        return schema

    def keep_steps(self, episode: Episode) -> np.ndarray:
        actions = as_numbers(episode[self._leaf.key])
        idle = np.linalg.norm(actions[:, :-1].astype(np.float64), axis=1) < self._threshold
        idle[1:] &= actions[1:, -1] == actions[:-1, -1]
        return ~idle


class TrimSteps(StepFilter):
    """Drops the `first` steps at the start of each episode and the `last` at its end."""

    _depends_on_image_sizes = False

    def __init__(self, first: int = 0, last: int = 0, carry: bool = False) -> None:
        if min(first, last) < 0 or first == last == 0:
            raise ValueError("first and last count steps to drop: neither is negative, and one is above 0")
        self._first, self._last, self.carry = first, last, carry

    def keep_steps(self, episode: Episode) -> np.ndarray:
        steps = np.arange(episode.num_steps)
        return (steps >= self._first) & (steps < len(steps) - self._last)


class SubsampleSteps(StepFilter):
    """Keeps steps 0, every, 2 * every, ... Actions are not summed, so delta actions no longer add up."""

    _depends_on_image_sizes = False

    def __init__(self, every: int, carry: bool = False) -> None:
        if every < 1:
            raise ValueError(f"every must be at least 1, not {every}")
        self._every, self.carry = every, carry

    def prepare(self, schema: Schema) -> Schema:
        return schema.subsampled(self._every)

    def keep_steps(self, episode: Episode) -> np.ndarray:
        return np.arange(episode.num_steps) % self._every == 0
