"""The ways of cutting an episode into items: whole, in windows, or one sample for each step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, Path
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.torch.collate import SampleList

Item = dict[str, Any]
HISTORY_MASK, HORIZON_MASK = "history_mask", "horizon_mask"


@dataclass(frozen=True)
class Sampler(ABC):
    leaves: Sequence[Leaf]

    @abstractmethod
    def count(self, episode: Episode) -> int: ...

    @abstractmethod
    def items(self, episode: Episode) -> Iterator[Item]: ...


class WholeEpisodes(Sampler):
    def count(self, episode: Episode) -> int:
        return 1

    def items(self, episode: Episode) -> Iterator[Item]:
        yield _nested((leaf.path, _plain(episode.column(leaf).values())) for leaf in self.leaves)


@dataclass(frozen=True)
class Windows(Sampler):
    length: int
    stride: int

    def count(self, episode: Episode) -> int:
        return len(self._starts(episode))

    def items(self, episode: Episode) -> Iterator[Item]:
        starts = self._starts(episode)
        readers = _readers(episode, self.leaves) if starts else []
        for start in starts:
            steps = np.arange(start, start + self.length)
            yield _nested((reader.path, _plain(reader.at(steps))) for reader in readers)

    def _starts(self, episode: Episode) -> range:
        return range(0, episode.num_steps - self.length + 1, self.stride)


@dataclass(frozen=True)
class StepSamples(Sampler):
    stride: int
    history: int | None
    horizon: int | None
    history_keys: frozenset[str]
    horizon_keys: frozenset[str]

    def count(self, episode: Episode) -> int:
        return len(range(0, episode.num_steps, self.stride))

    def items(self, episode: Episode) -> Iterator[Item]:
        length, readers = episode.num_steps, _readers(episode, self.leaves)
        for step in range(0, length, self.stride):
            past = np.arange(step + 1 - (self.history or 0), step + 1)
            future = np.arange(step, step + (self.horizon or 0))
            steps_of = dict.fromkeys(self.history_keys, np.maximum(past, 0))
            steps_of.update(dict.fromkeys(self.horizon_keys, np.minimum(future, length - 1)))
            values = []
            for leaf, reader in zip(self.leaves, readers, strict=True):
                value = _plain(reader.at(steps_of.get(leaf.key, step)))
                values.append((leaf.path, SampleList(value) if isinstance(value, list) else value))
            sample = _nested(values)
            if self.history:
                sample[HISTORY_MASK] = past >= 0
            if self.horizon:
                sample[HORIZON_MASK] = future < length
            yield sample


class _ColumnReader:
    """Reads a column at steps that move forwards. It decodes each step once, and holds only the latest."""

    def __init__(self, leaf: Leaf, column: Column) -> None:
        self.path, self._column = leaf.path, column
        self._decoded: dict[int, Any] = {}
        # An episode's own feature is the same at every step, and so is one that holds no values.
        self._is_constant = not leaf.per_step or not len(column)
        self._constant = column.values() if self._is_constant else None

    def at(self, steps: int | np.ndarray) -> Any:
        """A new copy of one step's value, or of several steps' values along a first axis."""
        column = self._column
        if self._is_constant:
            return _copy(self._constant)
        if isinstance(column.items, np.ndarray) and not column.row_lengths:
            return column.items.take(steps, axis=0)
        wanted = np.atleast_1d(steps).tolist()
        self._decoded = {step: value for step, value in self._decoded.items() if step >= wanted[0]}
        if missing := sorted(set(wanted) - self._decoded.keys()):
            self._decoded.update(zip(missing, column.take(np.array(missing)).values(), strict=True))
        values = [self._decoded[step] for step in wanted]
        if isinstance(steps, int):
            return _copy(values[0])
        if column.row_lengths or len({np.shape(value) for value in values}) > 1:
            return _copy(values)
        return np.array(values, object) if column.leaf.is_text else np.stack(values)


def _readers(episode: Episode, leaves: Sequence[Leaf]) -> list[_ColumnReader]:
    length, readers = episode.num_steps, []
    for leaf in leaves:
        column = episode.column(leaf)
        may_be_empty = leaf.is_optional or 0 in leaf.shape
        if leaf.per_step and len(column) != length and (len(column) or not may_be_empty):
            raise DataError(f"{leaf.key} has {len(column)} steps, but the episode has {length}")
        readers.append(_ColumnReader(leaf, column))
    return readers


def _copy(value: Any) -> Any:
    """So that a transform may write to one item, and a queued item does not hold its episode."""
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _plain(value: Any) -> Any:
    """Text as bytes or lists of them, since a DataLoader cannot collate arrays of objects."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value


def _nested(values: Iterable[tuple[Path, Any]]) -> Item:
    tree: Item = {}
    for path, value in values:
        branch = tree
        for name in path[:-1]:
            branch = branch.setdefault(name, {})
        branch[path[-1]] = value
    return tree
