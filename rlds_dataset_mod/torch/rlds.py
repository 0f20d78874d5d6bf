"""Episodes, windows or training samples of a robot dataset in any format."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlds_dataset_mod.console import counted, warn
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import make_tasks
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.selection import Selection
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.mods.bases import Keys
from rlds_dataset_mod.mods.loading.choice import Mods
from rlds_dataset_mod.pipeline.opening import open_pipeline
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.records.files import PathLike
from rlds_dataset_mod.records.sharding import MIN_RUNS, ReaderShare, cut
from rlds_dataset_mod.torch.base import ShardedDataset, Transform
from rlds_dataset_mod.training.samples import (
    EVERY_ITEM,
    Item,
    Sampler,
    WholeEpisodes,
    Windows,
    check_step_counts,
    chosen_leaves,
    step_samples,
)

# Consecutive episodes of a shard, by their positions in it.
Run = tuple[Shard, range]


class _Piece(NamedTuple):
    """An episode, and which of its items a reader takes."""

    stored: StoredEpisode
    items: slice


class RLDSDataset(ShardedDataset):
    """Nested dicts of NumPy arrays from an RLDS, LeRobot or HDF5 dataset.

    An item is an episode, or with `window` that many consecutive steps. With `history` or `horizon` it is
    one step, with that many observations up to it and that many actions from it on. Windows and steps are
    taken every `stride` steps. Only `keys` are decoded; they name features as they are after `mods`.
    The last five parameters are `open_dataset`'s, and the others are TFRecordDataset's.
    """

    CURE_FOR_UNEVEN_RANKS = "Pass equal_counts=True, or use StepDataset with a DistributedSampler."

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
        instruction: str | None = None,
        bgr_jpeg: bool = False,
        hdf5_episodes: str | None = None,
        hdf5_keys: str | Sequence[str] = (),
        match_frames: str | None = None,
    ) -> None:
        super().__init__(shuffle_queue_size, transform, seed, rank, world_size, equal_counts)
        check_step_counts(window=window, history=history, horizon=horizon, stride=stride)
        if window and (history or horizon):
            raise ValueError("Give window, or history and horizon, but not both.")
        options = Options(
            splits=[split],
            instruction=instruction,
            bgr_jpeg=bgr_jpeg,
            hdf5_episodes=hdf5_episodes,
            hdf5_keys=hdf5_keys,
            match_frames=match_frames,
        )
        pipeline = open_pipeline(path, mods=mods, options=options)
        _refuse_mods_that_cannot_stream(pipeline)
        self._name = f"{split} of {pipeline.source.folder}"
        self._runs, self._episodes = _runs_in(pipeline.selection), pipeline.selection.episodes
        leaves = chosen_leaves(pipeline.schema, keys)
        self._sampler: Sampler = WholeEpisodes(leaves)
        if window or history or horizon:
            pipeline.require_steps()
        if window:
            self._sampler = Windows(leaves, window, stride)
        elif history or horizon:
            self._sampler = step_samples(
                pipeline.schema, leaves, stride, history, horizon, history_keys, horizon_keys
            )
        self._recipe = pipeline.decided().recipe
        has_filters = any(stage.is_filter for stage in pipeline.chain.stages)
        self._has_item_per_episode = isinstance(self._sampler, WholeEpisodes) and not has_filters
        # The number of each episode's first item, and last the total.
        self._item_starts = self._count_items() if equal_counts and not self._has_item_per_episode else None

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        found = self._stored(share.span(self._episodes), rng if self.shuffle_queue_size else None)
        return self._shuffled_items((_Piece(stored, EVERY_ITEM) for _, stored in found), rng)

    def _read_evenly(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        """Shares out items rather than episodes, so two readers may each take a part of one episode."""
        starts = np.arange(self._episodes + 1) if self._item_starts is None else self._item_starts
        span = share.span(int(starts[-1]))
        first, last = starts.searchsorted([span.start, span.stop - 1], "right") - 1
        found = self._stored(
            range(first, last + 1) if span else span, rng if self.shuffle_queue_size else None
        )
        pieces = (
            _Piece(stored, slice(max(span.start - starts[n], 0), span.stop - starts[n]))
            for n, stored in found
        )
        # A reader has at most one item too many, and leaves out another in each pass.
        left_out = rng.randrange(len(span)) if len(span) > share.even_size(int(starts[-1])) else None
        return (item for n, item in enumerate(self._shuffled_items(pieces, rng)) if n != left_out)

    def _shuffled_items(self, pieces: Iterable[_Piece], rng: random.Random) -> Iterator[Item]:
        # Whole episodes wait in the queue undecoded. Other items share frames, so they are decoded first.
        if isinstance(self._sampler, WholeEpisodes):
            return self._items(self._shuffled(pieces, rng))
        return iter(self._shuffled(self._items(pieces), rng))

    def _total(self) -> int:
        if self._item_starts is not None:
            return int(self._item_starts[-1])
        if not self._has_item_per_episode:
            raise TypeError(
                "With window, history, horizon or a filter, the length is unknown until all is read. "
                "equal_counts=True counts the items first."
            )
        return self._episodes

    def _declared_features(self) -> dict[str, str]:
        return {leaf.key: f"{leaf.shape} {leaf.dtype}" for leaf in self._sampler.leaves}

    def _count_items(self) -> np.ndarray:
        counts, longest = [], None
        for _, stored in self._stored(range(self._episodes), None):
            counts.append(0)
            with stored.located():
                for episode in self._modified(stored):
                    counts[-1] += self._sampler.count(episode)
                    longest = max(longest or 0, episode.num_steps)
        if counts and not any(counts):
            self._warn_of_no_items(len(counts), longest)
        return np.cumsum([0, *counts])

    def _stored(self, span: range, shuffler: random.Random | None) -> Iterator[tuple[int, StoredEpisode]]:
        """The chosen episodes at the positions in `span`, each with its position."""
        runs, before = [], 0
        for shard, whole in self._runs:
            run = whole[max(span.start - before, 0) : max(span.stop - before, 0)]
            # Finding the middle of a remote shard takes a request for each record before it.
            jumps = shuffler and not shard.location.is_remote
            pieces = cut(run, len(span) // MIN_RUNS if jumps else len(run))
            runs += [(shard, piece, before + piece.start - whole.start) for piece in pieces]
            before += len(whole)
        if shuffler:
            shuffler.shuffle(runs)
        for shard, run, position in runs:
            yield from enumerate(shard.read(run.start, run.stop), position)

    def _modified(self, stored: StoredEpisode) -> list[Episode]:
        return self._recipe.apply(stored)

    def _items(self, pieces: Iterable[_Piece]) -> Iterator[Item]:
        read, longest, has_items = 0, None, False
        for stored, which in pieces:
            read += 1
            with stored.located():
                for episode in self._modified(stored):
                    for item in self._sampler.items(episode, which):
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


def _runs_in(selection: Selection) -> list[Run]:
    """Each extent lies in one shard."""
    tasks = make_tasks([extent.span for extent in selection.extents], selection.shards)
    found = ((task.shards[0], task.span) for task in tasks)
    return [
        (shard, range(span.start - shard.first_index, span.stop - shard.first_index)) for shard, span in found
    ]


def _refuse_mods_that_cannot_stream(pipeline: Pipeline) -> None:
    for stage in pipeline.chain.stages:
        if not stage.is_fast or stage.sequential_because:
            need = "to see the episodes in order, in one process" if stage.is_fast else "TensorFlow"
            raise RldsModError(
                f"mod {stage.name} needs {need}, so it cannot run in a DataLoader's workers. "
                "Use StepDataset, or apply it with `rlds-mod modify` first."
            )
