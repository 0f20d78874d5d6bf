"""An episode as lazy columns over one record."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rlds_dataset_mod.datasets.column import Column, Misfit, column_from_values
from rlds_dataset_mod.datasets.layout import read_column, stored_keys, write_column
from rlds_dataset_mod.datasets.leaf import Leaf
from rlds_dataset_mod.datasets.schema import Schema
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.example import join_example, split_example
from rlds_dataset_mod.records.framing import Buffer


class Episode(Mapping[str, Any]):
    """Maps keys, full or shortened, to NumPy values; a step feature has the steps as its first axis.

    A value is decoded each time it is read and is the reader's to change; assign it to store it.
    `index` is the episode's position in the source's split, which is called `split`.
    """

    def __init__(self, schema: Schema, record: Buffer = b"", split: str = "", index: int = 0) -> None:
        self.schema, self.split, self.index = schema, split, index
        self._record = record
        self._is_changed = False
        # Columns that the record does not hold, or no longer holds as they are. A callable makes one.
        self._columns: dict[str, Column | Callable[[], Column]] = {}
        self._next_schema = schema

    def __getitem__(self, key: str) -> Any:
        schema = self.schema if self._next_schema is self.schema or key in self else self._next_schema
        return self.column(schema.leaf(key)).values()

    def __setitem__(self, key: str, values: Any) -> None:
        leaf = self._next_schema.leaf(key)
        column = column_from_values(leaf, copy.deepcopy(values))  # The caller may go on changing them.
        if leaf.per_step and len(column) != self.num_steps:
            raise Misfit(
                f"{leaf.key} was given {len(column)} values for {self.num_steps} steps; "
                "to drop steps, use a StepFilter"
            )
        old = self.schema.leaves.get(leaf.key)
        self.put(leaf, column.replacing(self.column(old)) if old == leaf and leaf.kind == "image" else column)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self.schema.match(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self.schema.leaves)

    def __len__(self) -> int:
        return len(self.schema.leaves)

    @property
    def num_steps(self) -> int:
        leaves = self._step_leaves()
        cheapest = min(
            leaves, key=lambda leaf: (leaf.shape != (), leaf.is_blob or leaf.is_text), default=None
        )
        return len(self.column(cheapest)) if cheapest else 0

    # The rest is for the package's own use.

    def column(self, leaf: Leaf) -> Column:
        column = self._columns.get(leaf.key)
        if column is None:
            return read_column(leaf, self._features)
        if not isinstance(column, Column):
            column = self._columns[leaf.key] = column()
        return column

    def put(self, leaf: Leaf, column: Column | Callable[[], Column]) -> None:
        self._columns[leaf.key] = column
        self._is_changed = True

    def stored_bytes(self, leaf: Leaf) -> int:
        return sum(len(self._features[key]) for key in stored_keys(leaf, self._features))

    def check_aligned(self) -> None:
        """Raises DataError unless every step feature has the same number of steps."""
        self._aligned_columns()

    def take_steps(self, steps: np.ndarray) -> None:
        for leaf, column in self._aligned_columns():
            self.put(leaf, column.take(steps))

    def rename(self, old: Leaf, new: Leaf) -> None:
        if old.key in self._columns:
            self.put(new, dataclasses.replace(self.column(old), leaf=new))
        else:
            for key in stored_keys(old, self._features):
                self._features[new.key + key.removeprefix(old.key)] = self._features.pop(key)
        self._is_changed = True

    def expect(self, schema: Schema) -> None:
        """From now until `adopt`, values are read under the current schema and assigned under this one."""
        self._next_schema = schema

    def adopt(self) -> None:
        """Moves to the expected schema, carrying over what was not assigned."""
        old_schema, new_schema = self.schema, self._next_schema
        if new_schema is old_schema:
            return
        for key, old in old_schema.leaves.items():
            new = new_schema.leaves.get(key)
            if new is old or new == old:
                continue
            if new is None:
                self._columns.pop(key, None)
            elif (column := self.column(old)).leaf != new:
                if (column.leaf.shape, column.leaf.dtype) != (new.shape, new.dtype):
                    column = column_from_values(new, column.values())
                self._columns[key] = dataclasses.replace(column, leaf=new)
            for stored_key in stored_keys(old, self._features):
                del self._features[stored_key]
            self._is_changed = True
        for key in new_schema.leaves.keys() - old_schema.leaves.keys():
            if not self._holds(new_schema.leaves[key]) and not new_schema.leaves[key].is_optional:
                raise Misfit(f"{key} was added to the schema but given no value")
        self.schema = new_schema

    def serialize(self) -> list[Buffer]:
        """The pieces of the record. This is where pending edits run, a frame at a time."""
        if not self._is_changed:
            return [self._record]
        features: dict[str, list[Buffer]] = {key: [feature] for key, feature in self._features.items()}
        for key, leaf in self.schema.leaves.items():
            if key in self._columns:
                features.update(write_column(self.column(leaf), leaf))
        return join_example(features)

    @cached_property
    def _features(self) -> dict[str, memoryview]:
        return split_example(self._record)

    def _holds(self, leaf: Leaf) -> bool:
        return leaf.key in self._columns or bool(stored_keys(leaf, self._features))

    def _step_leaves(self) -> list[Leaf]:
        # A value with no elements stores nothing, so its steps cannot be counted.
        return [
            leaf
            for leaf in self.schema.leaves.values()
            if leaf.per_step and 0 not in leaf.shape and (not leaf.is_optional or self._holds(leaf))
        ]

    def _aligned_columns(self) -> list[tuple[Leaf, Column]]:
        columns = [(leaf, self.column(leaf)) for leaf in self._step_leaves()]
        for leaf, column in columns[1:]:
            if len(column) != len(columns[0][1]):
                raise DataError(
                    f"{leaf.key} has {len(column)} steps, but {columns[0][0].key} has {len(columns[0][1])}"
                )
        return columns
