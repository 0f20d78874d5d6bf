"""Episodes, windows or training samples of a robot dataset in any format."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import index
from typing import Any

from rlds_dataset_mod.console import Console, counted, warn
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.slices import chosen_ranges
from rlds_dataset_mod.formats.source import Shard, Source, StoredEpisode
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.mods.bases import EpisodeFilter, Keys, StepFilter, as_patterns
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
from rlds_dataset_mod.mods.deciding import DecidingFilter, fitted_to_splits
from rlds_dataset_mod.mods.loading.choice import ChosenMod, Mods, choose_mods
from rlds_dataset_mod.records.files import PathLike
from rlds_dataset_mod.records.sharding import MIN_RUNS, ReaderShare, cut
from rlds_dataset_mod.torch.base import ShardedDataset, Transform
from rlds_dataset_mod.training.samples import (
    HISTORY_MASK,
    HORIZON_MASK,
    Item,
    Sampler,
    StepSamples,
    WholeEpisodes,
    Windows,
)

# Consecutive episodes of a shard, by their positions in it.
Run = tuple[Shard, range]


class RLDSDataset(ShardedDataset):
    """Nested dicts of NumPy arrays from an RLDS, LeRobot or HDF5 dataset.

    An item is an episode, or with `window` that many consecutive steps. With `history` or `horizon` it is
    one step, with that many observations up to it and that many actions from it on. Windows and steps are
    taken every `stride` steps. Only `keys` are decoded; they name features as they are after `mods`.
    The other parameters are TFRecordDataset's.
    """

    def __init__(
        self,
        path: PathLike,
        split: str = "train",
        keys: Keys | None = None,
        mods: Mods | None = None,
        *,
        window: int | None = None,
        history: int | None = None,
        horizon: int | None = None,
        history_keys: Keys = "steps/observation",
        horizon_keys: Keys = "steps/action",
        stride: int = 1,
        shuffle_queue_size: int | None = None,
        transform: Transform = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        equal_counts: bool = False,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, seed, rank, world_size, equal_counts)
        for name, steps in {
            "window": window,
            "history": history,
            "horizon": horizon,
            "stride": stride,
        }.items():
            if steps is not None and index(steps) < 1:
                raise ValueError(f"{name} must be at least 1, not {steps}.")
        if window and (history or horizon):
            raise ValueError("Give window, or history and horizon, but not both.")
        source = open_source(path)
        ranges = chosen_ranges(source, [split])
        self._name = f"{split} of {source.folder}"
        self._runs = _runs_in(source, ranges)
        self._episodes = sum(len(run) for _, run in self._runs)
        chosen = fitted_to_splits(choose_mods(mods), source, ranges)
        self._chain = _chain_for(chosen, source, [shard for shard, _ in self._runs])
        schema = self._chain.output
        leaves = _chosen_leaves(schema, keys, "keys")
        self._sampler: Sampler = WholeEpisodes(leaves)
        if (window or history or horizon) and not schema.is_rlds:
            raise RldsModError(f"{source.folder} has no `steps` to cut windows or samples from.")
        if window:
            self._sampler = Windows(leaves, window, stride)
        elif history or horizon:
            past = _step_keys(schema, leaves, history_keys, "history_keys") if history else frozenset()
            future = _step_keys(schema, leaves, horizon_keys, "horizon_keys") if horizon else frozenset()
            if both := past & future:
                raise RldsModError(f"history_keys and horizon_keys both name {listed(sorted(both))}.")
            if taken := {HISTORY_MASK, HORIZON_MASK} & {leaf.path[0] for leaf in leaves}:
                raise RldsModError(f"A mask would replace the feature {listed(taken)}; rename it with a mod.")
            self._sampler = StepSamples(leaves, stride, history, horizon, past, future)
        has_filters = any(isinstance(mod.mod, EpisodeFilter | StepFilter) for mod in chosen)
        self._has_item_per_episode = isinstance(self._sampler, WholeEpisodes) and not has_filters
        self._item_counts = self._count_items() if equal_counts and not self._has_item_per_episode else None

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        stored = self._stored(share.span(self._episodes), rng if self.shuffle_queue_size else None)
        # Whole episodes wait in the queue undecoded. Other items share frames, so they are decoded first.
        if isinstance(self._sampler, WholeEpisodes):
            return self._items(self._shuffled(stored, rng))
        return iter(self._shuffled(self._items(stored), rng))

    def _total(self) -> int:
        if not self._has_item_per_episode:
            raise TypeError(
                "With window, history, horizon or a filter, the length is unknown until all is read."
            )
        return self._episodes

    def _even_size(self, share: ReaderShare) -> int:
        if self._item_counts is None:
            return super()._even_size(share)
        spans = (replace(share, rank=rank).span(self._episodes) for rank in range(share.ranks))
        return min(sum(self._item_counts[span.start : span.stop]) for span in spans)

    def _declared_features(self) -> dict[str, str]:
        return {leaf.key: f"{leaf.shape} {leaf.dtype}" for leaf in self._sampler.leaves}

    def _count_items(self) -> list[int]:
        counts, longest = [], None
        for stored in self._stored(range(self._episodes), None):
            counts.append(0)
            with stored.located():
                for episode in self._modified(stored):
                    counts[-1] += self._sampler.count(episode)
                    longest = max(longest or 0, episode.num_steps)
        if counts and not any(counts):
            self._warn_of_no_items(len(counts), longest)
        return counts

    def _stored(self, span: range, shuffler: random.Random | None) -> Iterator[StoredEpisode]:
        """The chosen episodes at the positions in `span`."""
        runs, before = [], 0
        for shard, whole in self._runs:
            run = whole[max(span.start - before, 0) : max(span.stop - before, 0)]
            before += len(whole)
            # Finding the middle of a remote shard takes a request for each record before it.
            jumps = shuffler and not shard.location.is_remote
            runs += [(shard, piece) for piece in cut(run, len(span) // MIN_RUNS if jumps else len(run))]
        if shuffler:
            shuffler.shuffle(runs)
        for shard, run in runs:
            yield from shard.read(run.start, run.stop)

    def _modified(self, stored: StoredEpisode) -> Iterator[Episode]:
        return self._chain.run(stored.open(self._chain.input), self._chain.new_tallies())

    def _items(self, stored_episodes: Iterable[StoredEpisode]) -> Iterator[Item]:
        read, longest, has_items = 0, None, False
        for stored in stored_episodes:
            read += 1
            with stored.located():
                for episode in self._modified(stored):
                    for item in self._sampler.items(episode):
                        has_items = True
                        yield item
                    if not has_items:
                        longest = max(longest or 0, episode.num_steps)
        if read and not has_items:
            self._warn_of_no_items(read, longest)

    def _warn_of_no_items(self, read: int, longest: int | None) -> None:
        if longest is None:
            cause = "the mods drop them all"
        elif isinstance(self._sampler, Windows):
            cause = f"window={self._sampler.length}, but the longest has {counted(longest, 'step')}"
        else:
            cause = "they have no steps"
        whose = "" if read == self._episodes else "this worker's "
        warn(f"no items come from {whose}{counted(read, 'episode')} in {self._name}: {cause}.")


def _runs_in(source: Source, ranges: dict[str, list[range]]) -> list[Run]:
    runs = []
    for split, in_split in ranges.items():
        for shard in source.splits[split]:
            first, positions = shard.first_index, range(shard.episodes)
            cuts = (positions[max(r.start - first, 0) : max(r.stop - first, 0)] for r in in_split)
            runs += [(shard, run) for run in cuts if run]
    if missing := dict.fromkeys(shard for shard, _ in runs if shard.size is None):
        raise RldsModError(source.describe_missing(list(missing)))
    return runs


def _chain_for(chosen: Sequence[ChosenMod], source: Source, shards: Sequence[Shard]) -> Chain:
    for item in chosen:
        if not item.is_fast:
            need = "TensorFlow"
        elif isinstance(item.mod, DecidingFilter):
            need = "to look at every episode first"
        elif item.mod.SEQUENTIAL:
            need = "to see the episodes in order, in one process"
        else:
            continue
        raise RldsModError(
            f"mod {item.name} needs {need}, so it cannot run on the fly. Apply it with `rlds-mod modify` "
            f"first{'' if item.is_fast else ', or write it on a NumPy base'}."
        )
    console = Console(quiet=True)
    for warning in source.warnings:
        console.warn(warning)
    schema = (
        with_stored_sizes(source, shards, console.warn) if depends_on_image_sizes(chosen) else source.schema
    )
    return Chain(chosen, schema, console)


def _chosen_leaves(schema: Schema, keys: Keys | None, parameter: str) -> list[Leaf]:
    if keys is None:
        return [leaf for leaf in schema.leaves.values() if leaf.kind != "opaque"]
    leaves: dict[str, Leaf] = {}
    for pattern in as_patterns(keys):
        found = schema.find(pattern)
        if not found:
            raise RldsModError(f"{parameter}: {schema.no_match(pattern)}")
        leaves.update((leaf.key, leaf) for leaf in found)
    return list(leaves.values())


def _step_keys(schema: Schema, leaves: Sequence[Leaf], patterns: Keys, parameter: str) -> frozenset[str]:
    named = {leaf.key for leaf in _chosen_leaves(schema, patterns, parameter) if leaf.per_step}
    if keys := frozenset(leaf.key for leaf in leaves if leaf.key in named):
        return keys
    raise RldsModError(f"{parameter}={patterns!r} names no feature of the steps that is among the keys read.")
