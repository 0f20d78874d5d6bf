"""A process's place among the ranks, and the epoch that its workers share."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from rlds_dataset_mod.records.sharding import ReaderShare

_EPOCH_SLOTS = 512


class Ranked:
    """Takes its rank from `torch.distributed`, unless one is given or Accelerate shares the items out."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError("Give both rank and world_size, or neither.")
        self._given_rank = None if rank is None or world_size is None else ReaderShare(rank, world_size)
        self._inherited_rank, self._inherits_accelerate = ReaderShare(), False

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask, and not its parent's callers.
        return {**vars(self), "_inherited_rank": self._rank(), "_inherits_accelerate": self._is_accelerated()}

    def _rank(self) -> ReaderShare:
        if self._given_rank:
            return self._given_rank
        if self._is_accelerated():
            return ReaderShare()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return ReaderShare(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return self._inherited_rank

    def _is_accelerated(self) -> bool:
        """Whether a loader from Accelerate's `prepare` is reading. That expects all items on each rank.

        Only the callers can tell: Accelerate marks no dataset, and many programs use it with a plain loader.
        """
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__") != "accelerate.data_loader":
            frame = frame.f_back
        return frame is not None or self._inherits_accelerate


class SharedEpochs:
    """Workers get copies of a dataset, so only shared memory carries an epoch to them and back."""

    def __init__(self) -> None:
        self._slots = torch.zeros(_EPOCH_SLOTS, dtype=torch.int64, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._slots.share_memory_()  # A plain copy is no longer shared.

    def set(self, epoch: int) -> None:
        self._slots.fill_(epoch)

    def current(self) -> int:
        return int(self._slots[0])

    def take(self, share: ReaderShare) -> int:
        """The epoch of the pass that a worker begins. Each counts in its own slot, which needs no lock."""
        slots = self._slots[share.worker :: share.workers]
        epoch = int(slots[0])
        slots.fill_(epoch + 1)
        return epoch
