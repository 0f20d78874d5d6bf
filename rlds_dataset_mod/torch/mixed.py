"""Several datasets drawn from by weight."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.records.sampling import check_weights, interleaved, repeated
from rlds_dataset_mod.records.sharding import ReaderShare
from rlds_dataset_mod.torch.base import ShardedDataset, Transform


class MixedDataset(ShardedDataset):
    """Each item comes from one of `datasets`, in proportion to `weights`, which are equal by default.

    A dataset that ends starts again. With `infinite=False`, a pass holds each item once. Each dataset keeps
    its own shuffle queue and transform; the seed and the rank are the mixture's.
    """

    CURE_FOR_UNEVEN_RANKS = "Leave the mixture infinite, and stop after a number of batches."

    def __init__(
        self,
        datasets: Sequence[ShardedDataset],
        weights: Sequence[float] | None = None,
        *,
        infinite: bool = True,
        transform: Transform = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(None, transform, seed, rank, world_size, equal_counts=False)
        weights = [1.0] * len(datasets) if weights is None else [float(weight) for weight in weights]
        if len(weights) != len(datasets):
            raise ValueError(f"There are {len(datasets)} datasets but {len(weights)} weights.")
        check_weights(weights, "MixedDataset")
        for position, dataset in enumerate(datasets):
            if not isinstance(dataset, ShardedDataset):
                raise TypeError(
                    f"datasets[{position}] is a {type(dataset).__name__}, not one of this package's."
                )
            if dataset._seed is not None or dataset._given_rank or dataset._equal_counts:
                raise ValueError(
                    f"datasets[{position}] sets seed, rank or equal_counts, which a mixture cannot follow. "
                    "Give the seed and the rank to MixedDataset; an infinite mixture needs no equal_counts."
                )
        self._datasets = {position: datasets[position] for position, weight in enumerate(weights) if weight}
        self._weights = [weight for weight in weights if weight]
        self._is_infinite = infinite
        if transform is None:
            self._warn_of_different_features()

    def __len__(self) -> int:
        return sum(self._rank().size(dataset._total()) for dataset in self._finite_datasets())

    def _total(self) -> int:
        return sum(dataset._total() for dataset in self._finite_datasets())

    def _ends_evenly(self, share: ReaderShare) -> bool:
        return self._is_infinite or all(dataset._ends_evenly(share) for dataset in self._datasets.values())

    def _finite_datasets(self) -> list[ShardedDataset]:
        if self._is_infinite:
            raise TypeError("An infinite dataset has no length; pass infinite=False.")
        return list(self._datasets.values())

    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        streams = [self._stream(position, share, rng) for position in self._datasets]
        return interleaved(streams, self._weights, rng)

    def _stream(self, position: int, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        dataset = self._datasets[position]
        read = partial(dataset._read, rng=rng)
        items = repeated(read, share) if self._is_infinite else read(share)
        yield from items if dataset.transform is None else map(dataset.transform, items)
        if self._is_infinite:
            raise RldsModError(f"datasets[{position}] has no items, so it cannot have its weight.")

    def _warn_of_different_features(self) -> None:
        """A DataLoader keeps only the keys of a batch's first item, or fails in the middle of training."""
        known = [
            features
            for dataset in self._datasets.values()
            if dataset.transform is None and (features := dataset._declared_features())
        ]
        keys = {key for features in known for key in features}
        if differing := sorted(key for key in keys if len({features.get(key) for features in known}) > 1):
            warn(
                f"the datasets differ in {listed(differing, 10)}, so their items cannot share a batch. "
                "Make them alike with keys, mods or a transform."
            )
