"""Lets a filter check its parameters against the source's splits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from rlds_dataset_mod.mods.bases import EpisodeFilter


class SourceSplits(NamedTuple):
    # For each split of the source, the `Episode.index` of each of its episodes. In a merge they start late.
    indexes: Mapping[str, range]
    read: Collection[str]
    # Reads every episode's id, with its copy's number if it has copies, by split and position in the source.
    numbered_ids: Callable[[], Mapping[tuple[str, int], str]]


class SplitAwareFilter(EpisodeFilter):
    """`_splits` is there while `prepare` runs, unless the mod is used apart from a pipeline."""

    _splits: SourceSplits | None = None
