"""trim_idle."""

from __future__ import annotations

from collections import Counter

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.motion import WAITING_TOLERANCE, idle_steps, waiting_steps
from rlds_dataset_mod.episodes.roles import leaves_with_role
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import joined, require_vector
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import Keys, StepFilter, as_patterns

_MOST_STEPS_OF_LAG = 10


class TrimIdle(StepFilter):
    """Drops the still steps at the start and the end of each episode, but for `margin` of them at each."""

    _depends_on_image_sizes = False

    def __init__(
        self,
        margin: int = 5,
        tolerance: float = WAITING_TOLERANCE,
        keys: Keys | None = None,
        carry: bool = True,  # The terminal step is nearly always part of the wait.
    ) -> None:
        if margin < 0:
            raise ValueError(f"margin counts steps to keep, so it must be at least 0, not {margin}")
        if not 0 <= tolerance < 1:
            raise ValueError(
                f"tolerance is a share of the range of motion, from 0 to below 1, not {tolerance}"
            )
        self._margin, self._tolerance, self.carry = margin, tolerance, carry
        self._patterns = as_patterns(keys or [])

    def prepare(self, schema: Schema) -> Schema:
        found = [leaf for pattern in self._patterns for leaf in schema.require(pattern)]
        self._named = list(map(require_vector, found))
        if self._named:
            return schema
        self._actions, self._states = leaves_with_role(schema, "action"), leaves_with_role(schema, "state")
        if not self._actions:
            raise RldsModError(
                "no feature is known as the action. Name those that show motion with keys=. "
                f"The keys are: {listed(schema.leaves, limit=100)}."
            )
        watched = listed(leaf.key for leaf in self._actions + self._states)
        self.note(f"it looks for motion in {watched} (keys= overrules that).")
        if not self._states:
            self.warn(
                "there is no state to tell a held target from a steady speed, so only an action of zero is "
                f'idle. If the actions are absolute, give keys="{self._actions[0].path[1]}".'
            )
        return schema

    def keep_steps(self, episode: Episode) -> np.ndarray:
        steps = np.arange(episode.num_steps)
        moving = steps[~self._idle_steps(episode)]
        if not len(moving):
            episode.count("still")
            return np.ones(len(steps), bool)
        is_early, is_late = steps < moving[0] - self._margin, steps > moving[-1] + self._margin
        episode.count("early", is_early.sum())
        episode.count("late", is_late.sum())
        episode.count("seen", len(steps))
        return ~(is_early | is_late)

    def _idle_steps(self, episode: Episode) -> np.ndarray:
        if self._named:
            return waiting_steps([joined(episode, [leaf]) for leaf in self._named], self._tolerance)
        actions, states = joined(episode, self._actions), joined(episode, self._states)
        idle = idle_steps(self._actions, actions, states, self._tolerance)
        held = waiting_steps([actions], self._tolerance)
        # As when a follower arm jumps to the leader's pose. Only the user knows if that is part of the task.
        if self._states and np.argmin(held) > np.argmin(idle) + _MOST_STEPS_OF_LAG:
            episode.count("held")
        return idle

    def final_report(self, counts: Counter[str]) -> list[str]:
        early, late, lines = counts["early"], counts["late"], []
        if early + late:
            share = (early + late) / counts["seen"]
            lines.append(
                f"{counted(early, 'step')} at the starts and {late:,} at the ends, {share:.0%} in all"
            )
        if counts["held"]:
            lines.append(
                f"it kept the start of {counted(counts['held'], 'episode')} in which the state moves while "
                f'the action is held. To trim those too, give keys="{self._actions[0].path[1]}".'
            )
        return lines

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        still = counts["still"]
        return [f"it left whole {counted(still, 'episode')} in which nothing moves."] if still else []
