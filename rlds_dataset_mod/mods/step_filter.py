"""The base of mods that drop steps."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.roles import leaves_with_role
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import as_numbers, cast
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.contract import DROPPED_STEPS, REWARDED_STEPS, TERMINAL_STEPS, NumpyMod, Tally


class StepFilter(NumpyMod):
    """Drops steps from every column, sets is_first and is_last, and drops an episode left empty.

    With `carry`, a dropped step's reward is added to the kept step before it (or else the next), and
    a done flag such as is_terminal, or the last step's success, moves to the last kept step. Without it they
    are lost, and the run warns.
    """

    carry = False

    @abstractmethod
    def keep_steps(self, episode: Episode) -> np.ndarray:
        """One bool for each step."""

    def _plan(self, schema: Schema) -> Schema:
        require_steps(schema)
        if schema.nodes[("steps",)].levels[0].length is not None:
            raise RldsModError("the dataset declares a fixed number of steps.")
        self._reward_leaves = leaves_with_role(schema, "reward")
        successes = [leaf for leaf in leaves_with_role(schema, "success") if leaf.per_step]
        self._done_leaves = leaves_with_role(schema, "done") + successes
        return self.prepare(schema)

    def _method(self) -> str | None:
        return "flags set in every episode" + ", rewards carried" * self._carries

    @property
    def _carries(self) -> bool:
        return bool(self.carry) and not self._follows_first_release

    def _process(self, episode: Episode, tally: Tally) -> bool:
        episode.check_aligned()
        count = episode.num_steps
        if not count:
            return False
        mask = np.asarray(self.keep_steps(episode))
        if mask.dtype != bool or mask.shape != (count,):
            raise FeatureMismatch(f"keep_steps() must return {count} bools, not {mask.shape} of {mask.dtype}")
        kept = np.flatnonzero(mask)
        tally[DROPPED_STEPS] += count - len(kept)
        if not len(kept):
            return False
        if len(kept) < count:
            carried = [
                *_carried_rewards(episode, self._reward_leaves, mask, tally),
                *_carried_done(episode, self._done_leaves, mask, tally),
            ]
            episode.take_steps(kept)
            for column in carried if self._carries else ():
                episode.put(column.leaf, column)
        if len(kept) < count or not self._follows_first_release:
            _set_flags(episode, len(kept), even_if_right=len(kept) < count)
        return True

    def _report(self, tally: Tally) -> list[str]:
        lost = _describe_lost(tally) if self._carries else ""
        return [f"carried over to kept steps what was on {lost}"] * bool(lost) + super()._report(tally)

    def _final_warnings(self, tally: Tally) -> list[str]:
        lost = "" if self._carries else _describe_lost(tally)
        warning = (
            f"it dropped {lost}, so those episodes may no longer look finished or successful. "
            "With carry=True, rewards and done flags move to steps that are kept."
        )
        return [warning] * bool(lost) + super()._final_warnings(tally)


def require_steps(schema: Schema) -> None:
    if not schema.is_rlds:
        raise RldsModError(f"it needs episodes with `steps`, but the keys are: {', '.join(schema.leaves)}.")


def _describe_lost(tally: Tally) -> str:
    terminal, rewarded = tally[TERMINAL_STEPS], tally[REWARDED_STEPS]
    parts = [counted(terminal, "terminal step")] * bool(terminal)
    return " and ".join(parts + [f"{counted(rewarded, 'step')} with a reward"] * bool(rewarded))


def _nonzero_steps(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.reshape(len(values), -1).any(axis=1))


def _carried_rewards(episode: Episode, leaves: list[Leaf], mask: np.ndarray, tally: Tally) -> list[Column]:
    receivers = np.maximum(mask.cumsum() - 1, 0)  # For each step, a position among the kept ones.
    is_lost, columns = np.zeros_like(mask), []
    for leaf in leaves:
        values = as_numbers(np.asarray(episode.column(leaf).flat_values()))
        lost = _nonzero_steps(values) & ~mask
        if lost.any():
            totals = values[mask]
            np.add.at(totals, receivers[lost], values[lost])
            columns.append(Column(leaf, cast(totals, leaf)))
            is_lost |= lost
    tally[REWARDED_STEPS] += int(is_lost.sum())
    return columns


def _carried_done(episode: Episode, leaves: list[Leaf], mask: np.ndarray, tally: Tally) -> list[Column]:
    is_lost, columns = np.zeros_like(mask), []
    for leaf in leaves:
        values = as_numbers(np.asarray(episode.column(leaf).flat_values()))
        lost = _nonzero_steps(values) & ~mask
        flags = values[mask]
        if leaf.role == "success":  # It counts only on the last step, and may be a number.
            lost[:-1] = False
            lost[-1] &= bool(values[-1] > 0) and not flags[-1] > 0
        if lost.any():
            flags[-1] = values[-1] if leaf.role == "success" else 1
            columns.append(Column(leaf, cast(flags, leaf)))
            is_lost |= lost
    tally[TERMINAL_STEPS] += int(is_lost.sum())
    return columns


def _set_flags(episode: Episode, count: int, even_if_right: bool) -> None:
    for key, position in (("steps/is_first", 0), ("steps/is_last", -1)):
        leaf = episode.schema.leaves.get(key)
        if leaf and leaf.is_numeric and None not in leaf.shape and len(leaf.levels) == 1:
            flags = np.zeros((count, *filter(None, leaf.shape)), leaf.dtype)
            flags[position] = 1
            if even_if_right or not np.array_equal(flags, episode.column(leaf).flat_values()):
                episode.put(leaf, Column(leaf, flags))
