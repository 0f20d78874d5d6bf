"""Episodes, or windows of steps, of an RLDS dataset."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.mods.bases import EpisodeFilter, StepFilter
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
from rlds_dataset_mod.mods.loading.choice import Mods, choose_mods
from rlds_dataset_mod.records.files import PathLike
from rlds_dataset_mod.records.sharding import MIN_RUNS, ReaderShare, cut
from rlds_dataset_mod.torch.base import ShardedDataset, Transform


class RLDSDataset(ShardedDataset):
    """Nested dicts of NumPy arrays, with the steps as the first axis of everything under "steps".

    An item is an episode or, with `window`, that many consecutive steps, starting every `stride` steps.
    Only `keys` are decoded; they name features as they are after `mods`. The other parameters are
    TFRecordDataset's.
    """

    def __init__(
        self,
        path: PathLike,
        split: str = "train",
        keys: str | Sequence[str] | None = None,
        mods: Mods | None = None,
        *,
        window: int | None = None,
        stride: int = 1,
        shuffle_queue_size: int | None = None,
        transform: Transform = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        equal_counts: bool = False,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, seed, rank, world_size, equal_counts)
        if stride < 1 or (window is not None and window < 1):
            raise ValueError(f"window and stride must be at least 1, not {window} and {stride}.")
        self._window, self._stride = window, stride
        source, chosen, console = open_source(path), choose_mods(mods), Console(quiet=True)
        self._files = source.choose_splits([split])[split]
        if missing := [file for file in self._files if file.size is None and file.episodes]:
            raise RldsModError(source.describe_missing(missing))
        if slow := [mod.name for mod in chosen if not mod.is_fast]:
            raise RldsModError(
                f"mod {slow[0]} needs TensorFlow, so it cannot run on the fly. "
                "Apply it with `rlds-mod modify` first, or write it on a NumPy base."
            )
        schema = source.schema
        if depends_on_image_sizes(chosen):
            schema = with_stored_sizes(source, self._files, console.warn)
        self._chain = Chain(chosen, schema, console)
        self._leaves = _chosen_leaves(self._chain.output, keys)
        if window and not self._chain.output.is_rlds:
            raise RldsModError(f"{source.folder} has no `steps` to cut windows from.")
        self._episodes = sum(file.episodes for file in self._files)
        filters = any(isinstance(mod.mod, EpisodeFilter | StepFilter) for mod in chosen)
        self._has_item_per_episode = not (window or filters)
        self._item_counts = self._count_items() if equal_counts and not self._has_item_per_episode else None

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        records = self._records(share.span(self._episodes), rng if self.shuffle_queue_size else None)
        # Whole episodes wait in the queue undecoded. Windows overlap, so their episode is decoded first.
        if self._window:
            return iter(self._shuffled(self._items(records), rng))
        return self._items(self._shuffled(records, rng))

    def _total(self) -> int:
        if not self._has_item_per_episode:
            raise TypeError("With windows or a filter, the length is unknown until the episodes are read.")
        return self._episodes

    def _even_size(self, share: ReaderShare) -> int:
        if self._item_counts is None:
            return super()._even_size(share)
        spans = (replace(share, rank=rank).span(self._episodes) for rank in range(share.ranks))
        return min(sum(self._item_counts[span.start : span.stop]) for span in spans)

    def _count_items(self) -> list[int]:
        counts = []
        for stored in self._records(range(self._episodes), None):
            with stored.located():
                episodes = self._modified(stored)
                counts.append(sum(len(self._starts(episode)) if self._window else 1 for episode in episodes))
        return counts

    def _records(self, span: range, shuffler: random.Random | None) -> Iterator[StoredEpisode]:
        runs = []
        for file in self._files:
            numbers = range(file.episodes)[
                max(span.start - file.first_index, 0) : max(span.stop - file.first_index, 0)
            ]
            # Finding the middle of a remote shard takes a request for each record before it.
            jumps = shuffler and not file.location.is_remote
            runs += [(file, run) for run in cut(numbers, len(span) // MIN_RUNS if jumps else len(numbers))]
        if shuffler:
            shuffler.shuffle(runs)
        for file, run in runs:
            yield from file.read(run.start, run.stop)

    def _modified(self, stored: StoredEpisode) -> Iterator[Episode]:
        episode = stored.open(self._chain.input)
        return self._chain.run(episode, self._chain.new_tallies())

    def _starts(self, episode: Episode) -> range:
        return range(0, episode.num_steps - (self._window or 0) + 1, self._stride)

    def _items(self, records: Iterable[StoredEpisode]) -> Iterator[dict[str, Any]]:
        for stored in records:
            with stored.located():
                for episode in self._modified(stored):
                    if self._window:
                        yield from self._windows(episode, self._window)
                    else:
                        yield _nested((leaf, _plain(episode[leaf.key])) for leaf in self._leaves)

    def _windows(self, episode: Episode, length: int) -> Iterator[dict[str, Any]]:
        episode.check_aligned()
        starts = self._starts(episode)
        columns = [(leaf, episode[leaf.key]) for leaf in self._leaves if starts]
        for start in starts:
            # Copies, so that a transform may write to one window and a queued one does not hold its episode.
            yield _nested(
                (leaf, _plain(values[start : start + length] if leaf.per_step else values, copy=True))
                for leaf, values in columns
            )


def _chosen_leaves(schema: Schema, keys: str | Sequence[str] | None) -> list[Leaf]:
    if keys is None:
        return [leaf for leaf in schema.leaves.values() if leaf.kind != "opaque"]
    leaves: dict[str, Leaf] = {}
    for pattern in [keys] if isinstance(keys, str) else keys:
        found = schema.find(pattern)
        if not found:
            raise RldsModError(f"keys: {schema.no_match(pattern)}")
        leaves.update((leaf.key, leaf) for leaf in found)
    return list(leaves.values())


def _plain(value: Any, copy: bool = False) -> Any:
    """Text as bytes or lists of them, since a DataLoader cannot collate arrays of objects."""
    if isinstance(value, list):
        return [_plain(item, copy) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == object:
        return value.tolist()
    return value.copy() if copy else value


def _nested(values: Iterable[tuple[Leaf, Any]]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for leaf, value in values:
        branch = tree
        for name in leaf.path[:-1]:
            branch = branch.setdefault(name, {})
        branch[leaf.path[-1]] = value
    return tree
