"""The bases of mods that look at every episode before they keep or edit any."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlds_dataset_mod.episodes.column import FeatureMismatch
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import EpisodeFilter, EpisodeMod
from rlds_dataset_mod.mods.contract import NumpyMod, Tally

KEEP = 1  # A filter's verdicts are stored as bytes, and any other value drops the episode.


class Facts(NamedTuple):
    """The episodes of one split that reached a mod, in order, and a row of `values` for each."""

    indexes: np.ndarray
    values: np.ndarray


@dataclass
class PassState:
    """One mod's state in one pipeline. The copies of the mod for each source of a merge share it."""

    is_decided: bool = False
    decision: Any = None
    is_looking: bool = False
    lets_by: bool = False  # Set where later mods look in the same pass.
    seen: list[np.ndarray] = field(default_factory=list)  # The facts of the episode that is being looked at.


class LooksFirst(NumpyMod):
    """What the two bases share."""

    _pass: PassState | None = None

    @abstractmethod
    def look(self, episode: Episode) -> ArrayLike:
        """A small fact: a number, a text, bytes, or an array that has the same shape for every episode."""

    @abstractmethod
    def decide(self, facts: Mapping[str, Facts]) -> object:
        """Runs once, with the facts of each split. It may call `self.warn`."""

    @property
    def decision(self) -> Any:
        """What `decide` returned."""
        if self._pass is None or not self._pass.is_decided:
            raise RldsModError(
                "it must look at every episode first, so it cannot run on the fly. "
                "Apply it with `rlds-mod modify`, and use that dataset."
            )
        return self._pass.decision

    def _process(self, episode: Episode, tally: Tally) -> bool:
        state = self._pass
        if state is None or state.is_decided:
            return super()._process(episode, tally)  # type: ignore[safe-super]
        if state.is_looking:
            fact = np.array(self.look(episode))
            if fact.dtype.hasobject:
                raise FeatureMismatch("look() must return a number, a text, bytes or an array of them")
            state.seen.append(fact)
        return state.lets_by


class FirstPassMod(LooksFirst, EpisodeMod):
    """Looks at each episode, decides once, and then edits each with `self.decision` at hand."""


class FirstPassFilter(LooksFirst, EpisodeFilter):
    """Looks at each episode, and then chooses among them all."""

    @abstractmethod
    def decide(self, facts: Mapping[str, Facts]) -> Mapping[str, ArrayLike]:
        """For each split, whether to keep each of its episodes."""

    def keep(self, episode: Episode) -> bool:
        return bool(self.decision[episode.split][episode.index] == KEEP)
