"""Filters that need more than one episode to judge it: the source's splits, or a look at every episode."""

from __future__ import annotations

import copy
import dataclasses
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import EpisodeFilter

if TYPE_CHECKING:
    from rlds_dataset_mod.formats.source import Source
    from rlds_dataset_mod.mods.loading.choice import ChosenMod

FACT = np.dtype("S16")


class SourceSplits(NamedTuple):
    # For each split of the source, the `Episode.index` of each of its episodes. In a merge they start late.
    indexes: Mapping[str, range]
    read: Collection[str]


class SplitAwareFilter(EpisodeFilter):
    """A filter whose `prepare` checks its parameters against the source's splits, where those are known."""

    _splits: SourceSplits | None = None


def fitted_to_splits(
    chosen: Sequence[ChosenMod], source: Source, read: Collection[str], starts: Mapping[str, int] = {}
) -> list[ChosenMod]:
    """`read` names the splits that will be read, and `starts` gives their first indexes in a merge."""
    indexes = {s: range(starts.get(s, 0), starts.get(s, 0) + source.count(s)) for s in source.splits}
    splits = SourceSplits(indexes, [split for split in read if split in indexes])
    return [with_attributes(item, SplitAwareFilter, _splits=splits) for item in chosen]


def with_attributes(item: ChosenMod, kind: type, **attributes: object) -> ChosenMod:
    """Sets them on a copy of a mod of this `kind`, since the caller's instance may serve other jobs."""
    if not isinstance(item.mod, kind):
        return item
    mod = copy.copy(item.mod)
    vars(mod).update(attributes)
    return dataclasses.replace(item, mod=mod)


class Verdict(IntEnum):
    DROP = 0
    KEEP = 1
    DROP_AS_COPY_FROM_OTHER_SPLIT = 2


class Facts(NamedTuple):
    """The episodes of one split that reached a filter, in order, and the fact that it took from each."""

    indexes: np.ndarray
    values: np.ndarray


@dataclass
class Decision:
    """One filter's state in one job. The copies of the filter for each source of a merge share it."""

    verdicts: dict[str, np.ndarray] | None = None  # By split and index. None during the first pass.
    seen: list[bytes] = field(default_factory=list)  # The facts of the episode that is being looked at.
    ends_first_pass: bool = False  # The later mods need not run in it.


class DecidingFilter(EpisodeFilter):
    """Takes a small fact from each episode in a first pass, and judges them all from those facts."""

    _depends_on_image_sizes = False
    _decision: Decision | None = None

    @abstractmethod
    def _fact(self, episode: Episode) -> bytes:
        """At most 16 bytes."""

    @abstractmethod
    def _decide(self, facts: Mapping[str, Facts]) -> tuple[dict[str, np.ndarray], list[str]]:
        """A Verdict for each of the facts, and warnings. It is called on a mod that is not prepared."""

    def keep(self, episode: Episode) -> bool:
        decision = self._decision
        if decision is None:
            raise RldsModError(
                "it must look at every episode first, so it cannot run on the fly. "
                "Write the chosen episodes with `rlds-mod modify`, and use that dataset."
            )
        if decision.verdicts is None:
            decision.seen.append(self._fact(episode))
            return not decision.ends_first_pass
        verdict = Verdict(decision.verdicts[episode.split][episode.index])
        episode.count(verdict.name)
        return verdict == Verdict.KEEP


def with_new_decisions(chosen: Sequence[ChosenMod]) -> list[ChosenMod]:
    return [with_attributes(item, DecidingFilter, _decision=Decision()) for item in chosen]


def grouping_leaf(schema: Schema, key: str) -> Leaf:
    leaf = schema.leaf(key)
    if leaf.kind != "tensor":
        raise RldsModError(f"{leaf.key} is {leaf.describe()}; episodes are grouped by text or numbers.")
    return leaf
