"""Which records each reader takes, so that together they take each one once."""

from __future__ import annotations

from dataclasses import dataclass, replace

# A shuffled reader cuts its share into at least this many runs, and takes them in random order.
MIN_RUNS = 64


@dataclass(frozen=True)
class ReaderShare:
    """One worker of one rank. A rank's records do not depend on how many workers it has."""

    rank: int = 0
    ranks: int = 1
    worker: int = 0
    workers: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.ranks:
            raise ValueError(f"There is no shard or rank {self.rank} among {self.ranks}; they count from 0.")

    @property
    def first(self) -> int:
        """With `stride`, this reader's records when they are dealt out in turn."""
        return self.worker * self.ranks + self.rank

    @property
    def stride(self) -> int:
        return self.workers * self.ranks

    def size(self, total: int) -> int:
        return len(range(self.first, total, self.stride))

    def even_size(self, total: int) -> int:
        """As many as this worker has on every rank."""
        return self.size(total - total % self.ranks)

    def span(self, total: int) -> range:
        """As many records as dealing would give, but side by side."""
        return _part(_part(range(total), self.rank, self.ranks), self.worker, self.workers)

    def next_reader(self) -> ReaderShare:
        worker, rank = divmod((self.first + 1) % self.stride, self.ranks)
        return replace(self, rank=rank, worker=worker)

    def after(self, dealt: int) -> ReaderShare:
        """This reader's place in a file that follows `dealt` records, so that remainders do not pile up."""
        dealt_to_rank = len(range(self.rank, dealt, self.ranks))
        return replace(
            self, rank=(self.rank - dealt) % self.ranks, worker=(self.worker - dealt_to_rank) % self.workers
        )


def cut(whole: range, length: int) -> list[range]:
    length = max(length, 1)
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def _part(whole: range, index: int, parts: int) -> range:
    size, larger = divmod(len(whole), parts)
    start = index * size + min(index, larger)
    return whole[start : start + size + (index < larger)]
