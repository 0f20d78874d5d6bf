"""The base of mods that run a model over values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.assignment import in_format_of
from rlds_dataset_mod.episodes.cell import Cell, Edit
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch, conform
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import ValueMod
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.contract import Tally


class BatchMod(ValueMod):
    """A ValueMod that gets up to BATCH_SIZE values of one episode at a time, and can write to another key."""

    BATCH_SIZE = 32

    @abstractmethod
    def apply_batch(self, values: np.ndarray, leaf: Leaf) -> Any:
        """One result for each of `values`, which are stacked along a new first axis."""

    def output_key(self, leaf: Leaf) -> str:
        """Where the results for `leaf` go: by default its own key, or else one that `prepare` declares."""
        return leaf.key

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        return self.apply_batch(np.array([value], leaf.dtype), leaf)[0]

    def _plan(self, schema: Schema) -> Schema:
        if not isinstance(self.BATCH_SIZE, int | np.integer) or self.BATCH_SIZE < 1:
            raise RldsModError(f"BATCH_SIZE must be a whole number above 0, not {self.BATCH_SIZE!r}.")
        prepared = self.prepare(schema)
        if not isinstance(prepared, Schema):
            raise TypeError("prepare() must return the schema")
        sources: dict[str, Leaf] = {}
        self._targets = []
        # Selected in the input, so that a pattern never matches the feature that this mod adds.
        for leaf in {leaf.key: leaf for leaf in self.select(schema)}.values():
            output = self.output(prepared.leaf(self.output_key(leaf)))
            if (output.per_step, len(output.levels)) != (leaf.per_step, len(leaf.levels)):
                raise RldsModError(f"{output.key} must hold one value for each value of {leaf.key}.")
            if (other := sources.setdefault(output.key, leaf)) is not leaf:
                raise RldsModError(f"both {other.key} and {leaf.key} would be written to {output.key}.")
            self._targets.append((leaf, output))
        return prepared.replace(*(output for _, output in self._targets))

    def _process(self, episode: Episode, tally: Tally) -> bool:
        columns = [episode.column(leaf) for leaf, _ in self._targets]
        for column, (leaf, output) in zip(columns, self._targets, strict=True):
            cells = column.cells()
            batches = _Batches(cells, self.BATCH_SIZE, partial(self._checked_batch, leaf, output))
            results = []
            for position, cell in enumerate(cells):
                keeps_format = leaf.kind == output.kind == "image" and leaf.key == output.key
                stored_as = in_format_of(cell, output) if keeps_format else output
                # Images are made while they are written, or the episode's would all be in memory at once.
                if output.kind == "image" and not self.SEQUENTIAL:
                    edit = Edit(partial(batches.result, position), lambda height, width: False)
                    results.append(Cell(np.empty(0), stored_as, cell.step).edited(edit))
                else:
                    results.append(Cell(batches.result(position), stored_as, cell.step))
            episode.put(output, Column(output, results, column.row_lengths))
        return True

    def _checked_batch(self, leaf: Leaf, output: Leaf, cells: Sequence[Cell]) -> list[np.ndarray]:
        values = Column(leaf, cells).flat_values()
        # Values of unequal shapes cannot be stacked, so they go one by one.
        batches = [values] if isinstance(values, np.ndarray) else [np.array([value]) for value in values]
        results = []
        with blame(f"mod {self._label}, on {leaf.key}"):
            for batch in batches:
                returned = self.apply_batch(batch, leaf)
                count = len(returned) if hasattr(returned, "__len__") else returned
                if count != len(batch):
                    raise FeatureMismatch(f"apply_batch() was given {len(batch)} values and returned {count}")
                # Copied, since a model may fill the same buffer again.
                results += [conform(value, output).copy() for value in returned]
        return results


class _Batches:
    """Gives the result for any cell, and holds only the batch that was last asked for."""

    def __init__(
        self, cells: Sequence[Cell], size: int, compute: Callable[[Sequence[Cell]], list[np.ndarray]]
    ) -> None:
        self._cells, self._size, self._compute = cells, size, compute
        self._results: dict[int, np.ndarray] = {}

    def result(self, position: int, _placeholder: object = None) -> np.ndarray:
        if position not in self._results:
            start = position - position % self._size
            self._results = {}
            self._results = dict(enumerate(self._compute(self._cells[start : start + self._size]), start))
        result = self._results[position]
        if position == len(self._cells) - 1:
            self._results = {}
        return result
