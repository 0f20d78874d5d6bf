"""The ways of cutting an episode into items: whole, in windows, or one sample for each step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16, Leaf, Path
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.mods.bases import Keys, as_patterns

Item = dict[str, Any]
HISTORY_MASK, HORIZON_MASK = "history_mask", "horizon_mask"
EVERY_ITEM = slice(None)


class SampleList(list):
    """A list within one sample. A batch of plain lists would be transposed, putting the batch last."""


@dataclass(frozen=True)
class Sampler(ABC):
    leaves: Sequence[Leaf]

    @abstractmethod
    def count(self, episode: Episode) -> int: ...

    @abstractmethod
    def items(self, episode: Episode, which: slice = EVERY_ITEM) -> Iterator[Item]: ...


class WholeEpisodes(Sampler):
    def count(self, episode: Episode) -> int:
        return 1

    def items(self, episode: Episode, which: slice = EVERY_ITEM) -> Iterator[Item]:
        for _ in range(1)[which]:
            yield _nested((leaf.path, _plain(episode.column(leaf).values())) for leaf in self.leaves)


@dataclass(frozen=True)
class Windows(Sampler):
    length: int
    stride: int

    def count(self, episode: Episode) -> int:
        return len(self._starts(episode))

    def items(self, episode: Episode, which: slice = EVERY_ITEM) -> Iterator[Item]:
        starts = self._starts(episode)[which]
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

    def items(self, episode: Episode, which: slice = EVERY_ITEM) -> Iterator[Item]:
        length, readers = episode.num_steps, _readers(episode, self.leaves)
        for step in range(0, length, self.stride)[which]:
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


def check_step_counts(**counts: int | None) -> None:
    for name, steps in counts.items():
        if steps is not None and index(steps) < 1:
            raise ValueError(f"{name} must be at least 1, not {steps}.")


def chosen_leaves(schema: Schema, keys: Keys | None, parameter: str = "keys") -> list[Leaf]:
    if keys is None:
        return [leaf for leaf in schema.leaves.values() if leaf.kind != "opaque"]
    leaves: dict[str, Leaf] = {}
    for pattern in as_patterns(keys):
        found = schema.find(pattern)
        if not found:
            raise RldsModError(f"{parameter}: {schema.no_match(pattern)}")
        leaves.update((leaf.key, leaf) for leaf in found)
    return list(leaves.values())


def step_samples(
    schema: Schema,
    leaves: Sequence[Leaf],
    stride: int,
    history: int | None,
    horizon: int | None,
    history_keys: Keys,
    horizon_keys: Keys,
) -> StepSamples:
    past = _step_keys(schema, leaves, history_keys, "history_keys") if history else frozenset()
    future = _step_keys(schema, leaves, horizon_keys, "horizon_keys") if horizon else frozenset()
    if both := past & future:
        raise RldsModError(f"history_keys and horizon_keys both name {listed(sorted(both))}.")
    if taken := {HISTORY_MASK, HORIZON_MASK} & {leaf.path[0] for leaf in leaves}:
        raise RldsModError(f"A mask would replace the feature {listed(taken)}; rename it with a mod.")
    return StepSamples(leaves, stride, history, horizon, past, future)


def _step_keys(schema: Schema, leaves: Sequence[Leaf], patterns: Keys, parameter: str) -> frozenset[str]:
    named = {leaf.key for leaf in chosen_leaves(schema, patterns, parameter) if leaf.per_step}
    if keys := frozenset(leaf.key for leaf in leaves if leaf.key in named):
        return keys
    raise RldsModError(f"{parameter}={patterns!r} names no feature of the steps that is among the keys read.")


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
            # Not `take`, which copies the whole column if its bytes are not aligned.
            return _copy(column.items[steps]) if isinstance(steps, int) else column.items[steps]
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


def check_length(leaf: Leaf, column: Column, steps: int) -> None:
    may_be_empty = leaf.is_optional or 0 in leaf.shape
    if leaf.per_step and len(column) != steps and (len(column) or not may_be_empty):
        raise DataError(f"{leaf.key} has {len(column)} steps, but the episode has {steps}")


def _readers(episode: Episode, leaves: Sequence[Leaf]) -> list[_ColumnReader]:
    length, readers = episode.num_steps, []
    for leaf in leaves:
        column = episode.column(leaf)
        check_length(leaf, column, length)
        readers.append(_ColumnReader(leaf, column))
    return readers


def _copy(value: Any) -> Any:
    """So that a transform may write to one item, and a queued item does not hold its episode."""
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _plain(value: Any) -> Any:
    """What a DataLoader can collate: text as bytes or lists of them, and bfloat16 as the equal float32."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.void) and value.dtype == BFLOAT16:
        return (np.asarray(value).view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32)
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value


def _nested(values: Iterable[tuple[Path, Any]]) -> Item:
    tree: Item = {}
    for path, value in values:
        branch = tree
        for name in path[:-1]:
            branch = branch.setdefault(name, {})
        branch[path[-1]] = value
    return tree
