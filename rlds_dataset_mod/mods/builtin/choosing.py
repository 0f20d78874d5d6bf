"""Mods that choose episodes by comparing them with each other."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.digest import (
    compared_leaves,
    episode_digest,
    first_value_digest,
    grouping_leaf,
)
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.mods.bases import Keys, as_patterns
from rlds_dataset_mod.mods.first_pass import KEEP, Facts, FirstPassFilter
from rlds_dataset_mod.mods.seeded import draws

_COPY_FROM_OTHER_SPLIT = 2  # Verdicts are part of a stored job's state.


class LimitEpisodes(FirstPassFilter):
    """Keeps `count` episodes a split, or for each value of `per`: the first, or with `seed` a sample."""

    _depends_on_image_sizes = False

    def __init__(self, count: int, per: str | None = None, seed: int | None = None) -> None:
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}")
        self._count, self._per, self._seed = count, per, seed

    def prepare(self, schema: Schema) -> Schema:
        self._leaf = None if self._per is None else grouping_leaf(schema, self._per)
        return schema

    def look(self, episode: Episode) -> bytes:
        return first_value_digest(episode, self._leaf) if self._leaf else b""

    def decide(self, facts: Mapping[str, Facts]) -> dict[str, np.ndarray]:
        verdicts = {}
        for split, (indexes, values) in facts.items():
            _, firsts, groups, sizes = np.unique(
                values, return_index=True, return_inverse=True, return_counts=True
            )
            priority = indexes if self._seed is None else draws("limit", self._seed, indexes)
            order = np.lexsort((priority, groups))
            place_in_group = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
            verdicts[split] = np.zeros(len(order), bool)
            verdicts[split][order[place_in_group < self._count]] = True
            if len(short := np.sort(indexes[firsts[sizes < self._count]])):
                self.warn(self._shortage(split, len(indexes), short, len(sizes)))
        return verdicts

    def _shortage(self, split: str, episodes: int, short: np.ndarray, groups: int) -> str:
        if self._per is None:
            return f"{split} has only {counted(episodes, 'episode')} to keep, not {self._count:,}."
        return (
            f"in {split}, {len(short):,} of {counted(groups, 'value')} of {self._per} had fewer than "
            f"{self._count:,} episodes to keep. The first episode of each: {listed(short, 10)}."
        )


class DropDuplicates(FirstPassFilter):
    """Keeps the first of equal episodes, those of `train` first. It compares the steps, or else `keys`."""

    _depends_on_image_sizes = False
    # A merge sets these: its sources differ in their stored names, and may have edited images differently.
    _ignored_keys: Collection[str] = ()
    _with_image_edits = False

    def __init__(self, keys: Keys | None = None) -> None:
        self._patterns = None if keys is None else as_patterns(keys)
        if self._patterns == []:
            raise ValueError("keys is empty")

    def prepare(self, schema: Schema) -> Schema:
        if self._patterns is None:
            self._leaves = [leaf for leaf in compared_leaves(schema) if leaf.key not in self._ignored_keys]
        else:
            self._leaves = [leaf for pattern in self._patterns for leaf in schema.require(pattern)]
        return schema

    def look(self, episode: Episode) -> bytes:
        return episode_digest(episode, self._leaves, self._with_image_edits)

    def decide(self, facts: Mapping[str, Facts]) -> dict[str, np.ndarray]:
        splits = sorted(facts, key=lambda split: split != "train")
        sizes = [len(facts[split].values) for split in splits]
        values = np.concatenate([facts[split].values for split in splits])
        _, firsts, groups = np.unique(values, return_index=True, return_inverse=True)
        split_numbers = np.repeat(np.arange(len(splits)), sizes)
        leaks = split_numbers != split_numbers[firsts[groups]]
        if leaks.any():
            self.warn(
                f"{counted(int(leaks.sum()), 'episode')} had a copy in another split, so the source leaks "
                "between its splits. Only the first copy is kept, and one in train comes first."
            )
        verdicts = np.where(leaks, _COPY_FROM_OTHER_SPLIT, 0).astype(np.uint8)
        verdicts[firsts] = KEEP
        return dict(zip(splits, np.split(verdicts, np.cumsum(sizes)[:-1]), strict=True))
