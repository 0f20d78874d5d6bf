"""An episode as lazy columns over a store."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.assignment import assigned_column
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch, column_from_values
from rlds_dataset_mod.episodes.identity import UNKNOWN, Identity
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.reads import Reads
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.store import ColumnStore, LazyColumns
from rlds_dataset_mod.errors import DataError

# Keeps the names that a mod counts apart from the package's own.
COUNT_PREFIX = "count:"


class Episode(Mapping[str, Any]):
    """Maps keys, full or shortened, to NumPy values; a step feature has the steps as its first axis.

    A value is decoded each time it is read and is the reader's to change; assign it to store it.
    `index` is the episode's position in the source's split, which is called `split`.
    `id` and `origin` name its recording, and stay with it through merges, shuffles and conversions.
    """

    def __init__(
        self,
        schema: Schema,
        store: ColumnStore | None = None,
        split: str = "",
        index: int = 0,
        identify: Callable[[], Identity] | None = None,
    ) -> None:
        self.schema, self.split, self.index = schema, split, index
        self.store = store or LazyColumns({})
        self.identify = identify  # Called only when asked, since it may read a side file.
        self.is_changed = False
        # For each step, the source's step that it was, or -1 if unknown. None while none has been dropped.
        self.source_steps: np.ndarray | None = None
        # Columns that the store does not hold, or no longer holds as they are. A callable makes one.
        self._columns: dict[str, Column | Callable[[], Column]] = {}
        self._next_schema = schema
        self._renamed: set[str] = set()  # Old keys, since the last `adopt`.
        self.reads: Reads | None = None  # Those of the mod that is running.

    @cached_property
    def tally(self) -> Counter[str]:
        """Each mod puts its own here before it runs."""
        return Counter()

    def __getitem__(self, key: str) -> Any:
        schema = self.schema if self._next_schema is self.schema or key in self else self._next_schema
        leaf = schema.leaf(key)
        column = self.column(leaf)
        values = column.values()
        if self.reads:
            self.reads.note_read(leaf.key, column, values)
        return values

    def get(self, key: str, default: Any = None) -> Any:
        was_added = isinstance(key, str) and any(map(self.holds, self._next_schema.find(key)))
        return self[key] if was_added or key in self else default

    def __setitem__(self, key: str, values: object) -> None:
        leaf = self._next_schema.leaf(key)
        column = column_from_values(leaf, values)
        if leaf.per_step and len(column) != self.num_steps:
            raise FeatureMismatch(
                f"{leaf.key} was given {len(column)} values for {self.num_steps} steps; "
                "to drop steps, use a StepFilter"
            )
        old_hashes = self.reads.note_assigned(leaf.key, values) if self.reads else None
        replaces_frames = leaf.kind == "image" and self.schema.leaves.get(leaf.key) == leaf
        self.put(leaf, assigned_column(column, self.column(leaf) if replaces_frames else None, old_hashes))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self.schema.match(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self.schema.leaves)

    def __len__(self) -> int:
        return len(self.schema.leaves)

    @property
    def num_steps(self) -> int:
        leaves = (leaf for leaf in self.schema.step_leaves_by_cost if self._counts_steps(leaf))
        cheapest = next(leaves, None)
        return len(self.column(cheapest)) if cheapest else 0

    @cached_property
    def identity(self) -> Identity:
        return self.identify() if self.identify else UNKNOWN

    @property
    def id(self) -> str:
        return self.identity.id

    @property
    def origin(self) -> str:
        return self.identity.origin

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a total over the whole job, which the mod's `final_report` gets."""
        self.tally[COUNT_PREFIX + name] += int(amount)

    # The rest is for the package's own use.

    def column(self, leaf: Leaf) -> Column:
        column = self._columns.get(leaf.key)
        if column is None:
            return self.store.read(leaf)
        if not isinstance(column, Column):
            column = self._columns[leaf.key] = column()
        return column

    def put(self, leaf: Leaf, column: Column | Callable[[], Column]) -> None:
        self._columns[leaf.key] = column
        self.is_changed = True

    def holds(self, leaf: Leaf) -> bool:
        return leaf.key in self._columns or self.store.holds(leaf)

    def is_assigned(self, leaf: Leaf) -> bool:
        """Whether the column is no longer the store's."""
        return leaf.key in self._columns

    def check_aligned(self, ignoring: Container[str] = ()) -> None:
        """Raises DataError unless every step feature has the same number of steps."""
        self._aligned_columns(ignoring)

    def take_steps(self, steps: np.ndarray) -> None:
        for leaf, column in self._aligned_columns():
            self.put(leaf, column.take(steps))
        self.source_steps = steps if self.source_steps is None else self.source_steps[steps]

    def rename(self, old: Leaf, new: Leaf) -> None:
        if old.key in self._columns:
            self.put(new, dataclasses.replace(self.column(old), leaf=new))
            del self._columns[old.key]
            self.store.discard(old)
        else:
            self.store.rename(old, new)
        self._renamed.add(old.key)
        self.is_changed = True

    def expect(self, schema: Schema) -> None:
        """From now until `adopt`, values are read under the current schema and assigned under this one."""
        self._next_schema = schema

    def adopt(self) -> None:
        """Moves to the expected schema, carrying over what was not assigned."""
        old_schema, new_schema = self.schema, self._next_schema
        renamed, self._renamed = self._renamed, set()
        if new_schema is old_schema:
            return
        for key, old in old_schema.leaves.items():
            new = new_schema.leaves.get(key)
            if new is old or new == old or key in renamed:
                continue
            if new is None:
                self._columns.pop(key, None)
            elif (column := self.column(old)).leaf != new:
                if (column.leaf.shape, column.leaf.dtype) != (new.shape, new.dtype):
                    column = column_from_values(new, column.values())
                self._columns[key] = dataclasses.replace(column, leaf=new)
            self.store.discard(old)
            self.is_changed = True
        for key in new_schema.leaves.keys() - old_schema.leaves.keys():
            if not self.holds(new_schema.leaves[key]) and not new_schema.leaves[key].is_optional:
                raise FeatureMismatch(f"{key} was added to the schema but given no value")
        self.schema = new_schema

    def _counts_steps(self, leaf: Leaf) -> bool:
        # A value with no elements stores nothing, so its steps cannot be counted.
        return leaf.per_step and 0 not in leaf.shape and (not leaf.is_optional or self.holds(leaf))

    def _aligned_columns(self, ignoring: Container[str] = ()) -> list[tuple[Leaf, Column]]:
        leaves = (leaf for key, leaf in self.schema.leaves.items() if key not in ignoring)
        columns = [(leaf, self.column(leaf)) for leaf in leaves if self._counts_steps(leaf)]
        for leaf, column in columns[1:]:
            if len(column) != len(columns[0][1]):
                raise DataError(
                    f"{leaf.key} has {len(column)} steps, but {columns[0][0].key} has {len(columns[0][1])}"
                )
        return columns
