"""Which episodes of `train` move to a new split `val`."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.selection import Selection
from rlds_dataset_mod.mods.seeded import draw, draws

TRAIN, VALIDATION = "train", "val"


@dataclass(frozen=True)
class Holdout:
    """The episodes of `train` that move to `val`: those whose draw is below `threshold`, or the `marked`."""

    seed: int = 0
    threshold: float = 0.0
    marked: np.ndarray | None = field(default=None, compare=False)  # A bool for each index.
    is_stable: bool = False  # The draw is by the episode's id, and not by its index.

    @classmethod
    def of(cls, indexes: list[int], fraction: float, seed: int) -> Holdout:
        """Takes the share exactly, but leaves neither split without an episode."""
        ordered = sorted(draw("val", seed, index) for index in indexes)
        return cls(seed, ordered[min(max(round(fraction * len(ordered)), 1), len(ordered) - 1)])

    def split_of(self, episode: Episode) -> str:
        if episode.split != TRAIN or (self.marked is None and not self.threshold):
            return episode.split
        if self.marked is not None:
            moves = self.marked[episode.index]
        elif self.is_stable:
            moves = draw("stable val", self.seed, int(episode.id, 16)) < self.threshold
        else:
            moves = draw("val", self.seed, episode.index) < self.threshold
        return VALIDATION if moves else TRAIN


def plan_holdout(selection: Selection, options: Options) -> Holdout:
    """With `val_by` it holds out nothing yet, because the groups are known only after the first pass."""
    if options.val_fraction is None:
        return Holdout()
    if VALIDATION in selection.shards:
        raise RldsModError(
            f"--val_fraction makes a split {VALIDATION}, and the source has one. "
            f"Leave that out with --splits={TRAIN}."
        )
    indexes = selection.indexes(TRAIN)
    if len(indexes) < 2:
        raise RldsModError(f"--val_fraction needs a split {TRAIN} of at least 2 episodes.")
    if options.val_by:
        return Holdout()
    if options.stable_val:
        return Holdout(options.seed, options.val_fraction, is_stable=True)
    return Holdout.of(indexes, options.val_fraction, options.seed)


def stably_held_out(values: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A bool for each group, from the digest of its value alone."""
    return np.array([draw("stable val_by", seed, int.from_bytes(v, "big")) < fraction for v in values], bool)


def held_out_groups(sizes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A bool for each of two or more groups. At least one is held out, and at least one is not.

    In a seeded order, each group is taken if that brings the share of the episodes nearer to `fraction`.
    """
    order = np.argsort(draws("val_by", seed, np.arange(len(sizes))), kind="stable")
    is_held_out = np.zeros(len(sizes), bool)
    lacking, remaining = fraction * int(sizes.sum()), len(sizes)
    for group in order:
        if sizes[group] < 2 * lacking and remaining > 1:
            is_held_out[group] = True
            lacking, remaining = lacking - sizes[group], remaining - 1
    if remaining == len(sizes):
        is_held_out[order[np.argmin(sizes[order])]] = True
    return is_held_out
