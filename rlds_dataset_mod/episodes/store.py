"""Where an episode's columns come from. Each format has a store that reads its files."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import DataError


class ColumnStore(ABC):
    """One episode's stored columns. It belongs to one Episode, which renames and discards in it."""

    @abstractmethod
    def read(self, leaf: Leaf) -> Column:
        """Decodes no image. Raises DataError if the stored values do not fit `leaf`."""

    @abstractmethod
    def holds(self, leaf: Leaf) -> bool: ...

    @abstractmethod
    def size(self, leaf: Leaf) -> int:
        """The bytes that the column takes in storage."""

    @abstractmethod
    def rename(self, old: Leaf, new: Leaf) -> None: ...

    @abstractmethod
    def discard(self, leaf: Leaf) -> None: ...


class LazyColumns(ColumnStore):
    """A store made of one function for each key, called on first use."""

    def __init__(
        self, loaders: Mapping[str, Callable[[], Column]], sizes: Mapping[str, int] | None = None
    ) -> None:
        self._columns: dict[str, Column | Callable[[], Column]] = dict(loaders)
        self._sizes = dict(sizes or {})

    def read(self, leaf: Leaf) -> Column:
        column = self._columns.get(leaf.key)
        if column is None:
            raise DataError(f"key {leaf.key}: it is declared but not in the episode")
        if not isinstance(column, Column):
            column = self._columns[leaf.key] = column()
        return column if column.leaf is leaf else dataclasses.replace(column, leaf=leaf)

    def holds(self, leaf: Leaf) -> bool:
        return leaf.key in self._columns

    def size(self, leaf: Leaf) -> int:
        return self._sizes.get(leaf.key, 0)

    def rename(self, old: Leaf, new: Leaf) -> None:
        if old.key in self._columns:
            self._columns[new.key] = self._columns.pop(old.key)
            self._sizes[new.key] = self._sizes.pop(old.key, 0)

    def discard(self, leaf: Leaf) -> None:
        self._columns.pop(leaf.key, None)
