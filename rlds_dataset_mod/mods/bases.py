"""The bases whose author writes one NumPy hook, and gets the fast path, mod_features and mod_dataset."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch, conform
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, fits_shape
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.contract import DROPPED_STEPS, NumpyMod, Tally

Keys = str | Sequence[str]


def as_patterns(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


class ValueMod(NumpyMod):
    """Changes each value of some features on its own: one frame, or one step's action.

    Nothing runs until the episode is written, so frames that a later mod drops cost nothing.
    """

    KEYS: Keys = ()

    def select(self, schema: Schema) -> list[Leaf]:
        """The features to change; by default those that KEYS name."""
        if not self.KEYS:
            raise RldsModError("a ValueMod must set KEYS or define select().")
        for pattern in as_patterns(self.KEYS):
            if not schema.find(pattern):
                self.warn(schema.no_match(pattern))
        return [leaf for pattern in as_patterns(self.KEYS) for leaf in schema.find(pattern)]

    def output(self, leaf: Leaf) -> Leaf:
        """What `leaf` becomes; define it if `apply` changes the shape or dtype."""
        return leaf

    @abstractmethod
    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray: ...

    # Built-in mods never write to their input, which spares a copy of every frame.
    _writes_in_place = True

    def _leaves_unchanged(self, leaf: Leaf, height: int, width: int) -> bool:
        """Whether `apply` returns a picture of this size as it is, so that it need not be decoded."""
        return False

    def _plan(self, schema: Schema) -> Schema:
        schema = self.prepare(schema)
        selected = {leaf.key: leaf for leaf in self.select(schema)}
        self._targets = [(leaf, self.output(leaf)) for leaf in selected.values()]
        return schema.replace(*(output for _, output in self._targets))

    def _process(self, episode: Episode, tally: Tally) -> bool:
        for leaf, output in self._targets:
            edit = Edit(partial(self._checked_apply, leaf, output), partial(self._leaves_unchanged, leaf))
            episode.put(output, episode.column(leaf).edited(edit, output))
        return True

    def _checked_apply(self, leaf: Leaf, output: Leaf, value: np.ndarray) -> np.ndarray:
        with blame(f"mod {self._label}, on {leaf.key}"):
            argument = value.copy() if self._writes_in_place else value
            result = self.apply(argument[()] if leaf.is_text else argument, leaf)
            try:
                return conform(result, output)
            except FeatureMismatch:
                if fits_shape(value.shape, leaf.shape):
                    raise
                raise DataError(f"it is stored as {value.shape}, where {leaf.shape} is expected") from None


class EpisodeMod(NumpyMod):
    """Reads and assigns whole columns. To add, drop or reshape a feature, say so in `prepare`."""

    @abstractmethod
    def edit(self, episode: Episode) -> None: ...

    def _process(self, episode: Episode, tally: Tally) -> bool:
        returned = self.edit(episode)  # type: ignore[func-returns-value]
        if returned is not None and returned is not episode:
            raise FeatureMismatch("edit() must assign to the episode, not return a new one")
        return True


class EpisodeFilter(NumpyMod):
    @abstractmethod
    def keep(self, episode: Episode) -> bool: ...

    def _process(self, episode: Episode, tally: Tally) -> bool:
        verdict = self.keep(episode)
        if verdict is None:  # A forgotten `return` would drop everything.
            raise FeatureMismatch("keep() returned None, not True or False")
        return bool(verdict)


class StepFilter(NumpyMod):
    """Drops steps from every column, repairs is_first and is_last, and drops an episode left empty.

    is_terminal stays with its step: an episode that loses its terminal step has none.
    """

    @abstractmethod
    def keep_steps(self, episode: Episode) -> np.ndarray:
        """One bool for each step."""

    def _plan(self, schema: Schema) -> Schema:
        require_steps(schema)
        if schema.nodes[("steps",)].levels[0].length is not None:
            raise RldsModError("the dataset declares a fixed number of steps.")
        return self.prepare(schema)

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
        if 0 < len(kept) < count:
            episode.take_steps(kept)
            for key, position in (("steps/is_first", 0), ("steps/is_last", -1)):
                leaf = episode.schema.leaves.get(key)
                if leaf and leaf.is_numeric and None not in leaf.shape:
                    flags = np.zeros((len(kept), *filter(None, leaf.shape)), leaf.dtype)
                    flags[position] = 1
                    episode.put(leaf, Column(leaf, flags))
        return len(kept) > 0


def require_steps(schema: Schema) -> None:
    if not schema.is_rlds:
        raise RldsModError(f"it needs episodes with `steps`, but the keys are: {', '.join(schema.leaves)}.")
