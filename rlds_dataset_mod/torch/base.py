"""What the datasets share: their place among workers and ranks, epochs, and shuffling."""

from __future__ import annotations

import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch
from torch.utils.data import IterableDataset, get_worker_info

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.records.sampling import shuffled
from rlds_dataset_mod.records.sharding import ReaderShare
from rlds_dataset_mod.torch.ranks import Ranked, SharedEpochs

T = TypeVar("T")
Transform = Callable[[Any], Any] | None


class ShardedDataset(Ranked, IterableDataset):
    """Which records a reader gets is never random, so readers need not agree on a seed or epoch."""

    CURE_FOR_UNEVEN_RANKS = "Pass equal_counts=True."

    def __init__(
        self,
        shuffle_queue_size: int | None,
        transform: Transform,
        seed: int | None,
        rank: int | None,
        world_size: int | None,
        equal_counts: bool,
    ) -> None:
        if (shuffle_queue_size or 0) < 0:
            raise ValueError(f"shuffle_queue_size cannot be negative: {shuffle_queue_size}.")
        super().__init__(rank, world_size)
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self._seed, self._equal_counts, self._epochs = seed, equal_counts, SharedEpochs()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of `epoch`. Passes count up on their own, so only resuming needs this."""
        self._epochs.set(epoch)

    def __iter__(self) -> Iterator[Any]:
        rank, worker = self._rank(), get_worker_info()
        share = ReaderShare(rank.rank, rank.ranks, worker.id, worker.num_workers) if worker else rank
        if share.ranks > 1 and not (share.first or self._equal_counts or self._ends_evenly(share)):
            warn(
                "the ranks may get different numbers of items. A loop that syncs them at each batch, as "
                "DistributedDataParallel does, then hangs when the first runs out. "
                f"{self.CURE_FOR_UNEVEN_RANKS}"
            )
        items = (self._read_evenly if self._equal_counts else self._read)(share, self._next_rng(share))
        return items if self.transform is None else map(self.transform, items)

    def __len__(self) -> int:
        """The number of items that this rank gets in a pass."""
        total, rank = self._total(), self._rank()
        return rank.even_size(total) if self._equal_counts else rank.size(total)

    def __bool__(self) -> bool:
        return True  # Or `if dataset:` would ask for a length that may be unknown.

    @abstractmethod
    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]: ...

    @abstractmethod
    def _total(self) -> int:
        """The number of items on all ranks. Raises TypeError, as `len` must, if it is unknown."""

    def _read_evenly(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]:
        """As many items as this worker has on every rank."""
        return islice(self._read(share, rng), share.even_size(self._total()))

    def _ends_evenly(self, share: ReaderShare) -> bool:
        try:
            return not self._total() % share.ranks
        except TypeError:
            return False

    def _declared_features(self) -> dict[str, str]:
        """Each key's shape and type, where they are known without reading."""
        return {}

    def _shuffled(self, items: Iterable[T], rng: random.Random) -> Iterable[T]:
        return shuffled(items, self.shuffle_queue_size, rng) if self.shuffle_queue_size else items

    def _next_rng(self, share: ReaderShare) -> random.Random:
        # Accelerate deals out one stream, which must then be the same on all ranks.
        if self._seed is None and not self._is_accelerated():
            # A DataLoader seeds its workers' generators from the main one, so torch.manual_seed rules both.
            return random.Random(f"{int(torch.randint(2**62, (), device='cpu'))} {share.first}")
        return random.Random(f"{self._seed} {self._epochs.take(share)} {share.first}")
