"""The bases whose author writes one NumPy hook, and gets the fast path, mod_features and mod_dataset."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.assignment import in_format_of
from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch, conform
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, fits_shape
from rlds_dataset_mod.episodes.reads import Reads
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.contract import NumpyMod, Tally
from rlds_dataset_mod.mods.step_filter import StepFilter as StepFilter

Keys = str | Sequence[str]


def as_patterns(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def is_built_in(hook: object) -> bool:
    """False for a hook that a user wrote, even on a subclass of a built-in mod."""
    return getattr(hook, "__module__", "").startswith("rlds_dataset_mod.mods.")


class ValueMod(NumpyMod):
    """Changes each value of some features on its own: one frame, or one step's action.

    Nothing runs until the episode is written, so frames that a later mod drops cost nothing.
    """

    KEYS: Keys = ()
    # True lets `apply` run on several of an episode's values at once, when cores are idle.
    THREAD_SAFE: bool = False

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
            column = episode.column(leaf).edited(self._edit(leaf, output), output)
            episode.put(output, _computed(column) if self.SEQUENTIAL else column)
        return True

    def _edit(self, leaf: Leaf, output: Leaf) -> Edit:
        apply = partial(self._checked_apply, leaf, output)
        return Edit(apply, partial(self._leaves_unchanged, leaf), is_thread_safe=self.THREAD_SAFE)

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


def _computed(column: Column) -> Column:
    """`column` with its edits applied now, once and in order."""
    leaf = column.leaf
    cells = [
        Cell(
            cell.value(),
            in_format_of(cell, leaf) if cell.leaf.kind == "image" == leaf.kind else leaf,
            cell.step,
        )
        for cell in column.cells()
    ]
    return Column(leaf, cells, column.row_lengths)


class EpisodeMod(NumpyMod):
    """Reads and assigns whole columns. To add, drop or reshape a feature, say so in `prepare`."""

    @abstractmethod
    def edit(self, episode: Episode) -> None: ...

    def _process(self, episode: Episode, tally: Tally) -> bool:
        reads = episode.reads = Reads()
        try:
            returned = self.edit(episode)  # type: ignore[func-returns-value]
        finally:
            episode.reads = None
        # Built-in mods do use what they read as scratch space.
        for key in () if is_built_in(self.edit) else reads.changed_but_not_assigned():
            warn(
                f"{self._label} changed the values that it read from {key} but did not assign them, "
                "so that feature stays as it was. To store them, write: "
                f'values = episode["{key}"]; ...; episode["{key}"] = values'
            )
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
