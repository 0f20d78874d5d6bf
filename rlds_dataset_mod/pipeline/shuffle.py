"""--shuffle: each task writes the episodes that a permutation puts at its positions in the split."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.mods.seeded import draws


@dataclass(frozen=True)
class ShuffledSplit:
    """The arrays are in the source's order, with one value for each episode that is read."""

    shards: Sequence[Shard]
    indexes: np.ndarray
    offsets: np.ndarray
    checksums: np.ndarray
    order: np.ndarray  # For each place in the output, a position in the other arrays.

    @classmethod
    def of(
        cls, split: str, shards: Sequence[Shard], indexes: np.ndarray, rows: np.ndarray, seed: int
    ) -> ShuffledSplit:
        # Sorting by independent draws is uniform, and does not depend on NumPy's generators.
        order = np.argsort(draws(f"shuffle {split}", seed, indexes), kind="stable")
        return cls(shards, *map(_compact, (indexes, rows["offset"], rows["checksum"], order)))

    def task_for(self, task: Task) -> Task:
        return _ShuffledTask(task.number, task.span, task.shards, shuffled=self)

    def read(self, task: Task) -> Iterator[StoredEpisode]:
        for position in self.order[self._places(task)]:
            index = int(self.indexes[position])
            shard = self._shard_of(index)
            yield shard.read_at(index - shard.first_index, int(self.offsets[position]))
            episode_done()

    def source_content(self, task: Task) -> int:
        """Of the task's own span rather than of what it read, since that is what a resumed run checks."""
        receipt, places = Receipt.for_task(task), self._places(task)
        for index, checksum in zip(
            self.indexes[places].tolist(), self.checksums[places].tolist(), strict=True
        ):
            receipt.note_read(StoredEpisode(self._shard_of(index), index, checksum=checksum))
        return receipt.source_content

    def _places(self, task: Task) -> slice:
        start = int(np.searchsorted(self.indexes, self.indexes.dtype.type(task.span.start)))
        return slice(start, start + task.episodes)

    def _shard_of(self, index: int) -> Shard:
        return self.shards[bisect.bisect_right(self.shards, index, key=lambda shard: shard.first_index) - 1]


def _compact(values: np.ndarray) -> np.ndarray:
    """In the smallest dtype that holds them, since every worker gets a copy."""
    return values.astype(np.min_scalar_type(int(values.max())))


@dataclass(frozen=True)
class _ShuffledTask(Task):
    shuffled: ShuffledSplit = field(kw_only=True)

    def read(self) -> Iterator[StoredEpisode]:
        return self.shuffled.read(self)
