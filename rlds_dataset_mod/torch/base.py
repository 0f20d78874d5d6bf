"""What the datasets share: their place among workers and ranks, epochs, and shuffling."""

from __future__ import annotations

import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch
from torch.utils.data import IterableDataset, get_worker_info

from rlds_dataset_mod.records.sampling import shuffled
from rlds_dataset_mod.records.sharding import ReaderShare

T = TypeVar("T")
Transform = Callable[[Any], Any] | None

_EPOCH_SLOTS = 512


class ShardedDataset(IterableDataset):
    """Which records a reader gets is never random, so readers need not agree on a seed or epoch."""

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
        if (rank is None) != (world_size is None):
            raise ValueError("Give both rank and world_size, or neither.")
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self._seed, self._equal_counts = seed, equal_counts
        self._given_rank = None if rank is None or world_size is None else ReaderShare(rank, world_size)
        self._inherited_rank = ReaderShare()
        # Workers get copies of the dataset, so only shared memory carries an epoch to them and back.
        # Each counts in its own slot, which needs no lock.
        self._epochs = None
        if seed is not None:
            self._epochs = torch.zeros(_EPOCH_SLOTS, dtype=torch.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of `epoch`. Passes count up on their own, so only resuming needs this."""
        if self._epochs is not None:
            self._epochs.fill_(epoch)

    def __iter__(self) -> Iterator[Any]:
        rank, worker = self._rank(), get_worker_info()
        share = ReaderShare(rank.rank, rank.ranks, worker.id, worker.num_workers) if worker else rank
        items = self._read(share, self._next_rng(share))
        if self._equal_counts:
            items = islice(items, self._even_size(share))
        return items if self.transform is None else map(self.transform, items)

    def __len__(self) -> int:
        """The number of items that this rank gets in a pass."""
        total, rank = self._total(), self._rank()
        return rank.even_size(total) if self._equal_counts else rank.size(total)

    def __bool__(self) -> bool:
        return True  # Or `if dataset:` would ask for a length that may be unknown.

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_inherited_rank": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._epochs is not None:
            self._epochs.share_memory_()  # A plain copy is no longer shared.

    @abstractmethod
    def _read(self, share: ReaderShare, rng: random.Random) -> Iterator[Any]: ...

    @abstractmethod
    def _total(self) -> int:
        """The number of items on all ranks. Raises TypeError, as `len` must, if it is unknown."""

    def _even_size(self, share: ReaderShare) -> int:
        return share.even_size(self._total())

    def _declared_features(self) -> dict[str, str]:
        """Each key's shape and type, where they are known without reading."""
        return {}

    def _shuffled(self, items: Iterable[T], rng: random.Random) -> Iterable[T]:
        return shuffled(items, self.shuffle_queue_size, rng) if self.shuffle_queue_size else items

    def _rank(self) -> ReaderShare:
        if (
            self._given_rank is None
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            return ReaderShare(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return self._given_rank or self._inherited_rank

    def _next_rng(self, share: ReaderShare) -> random.Random:
        if self._epochs is None:
            # A DataLoader seeds its workers' generators from the main one, so torch.manual_seed rules both.
            return random.Random(f"{int(torch.randint(2**62, (), device='cpu'))} {share.first}")
        slots = self._epochs[share.worker :: share.workers]
        epoch = int(slots[0])
        slots.fill_(epoch + 1)
        return random.Random(f"{self._seed} {epoch} {share.first}")
