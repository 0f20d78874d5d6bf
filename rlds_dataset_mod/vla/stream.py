"""Samples from a weighted mixture of datasets, in a true shuffle, made ahead of time on threads."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.records.sharding import ReaderShare
from rlds_dataset_mod.training.mixture import Mixture, permuted
from rlds_dataset_mod.vla.lazy_dict import Lazy, LazyDict
from rlds_dataset_mod.vla.samples import Samples
from rlds_dataset_mod.vla.settings import Nested

# A trainer takes a whole batch at once, so that many should be waiting.
_SAMPLES_AHEAD = 128
_BLOCK = 8  # Samples that a thread makes at a time.
_THREAD_NAME = "rlds_dataset_mod"
_DRAWS_AT_ONCE = 1024
_MIN_REJECTIONS_TO_GIVE_UP = 1000


@dataclass
class InterleavedDataset:
    """What trainers use of the tf.data.Dataset that OpenVLA's function returns."""

    members: Sequence[Samples]
    sample_weights: np.ndarray
    limit: int | None  # The number of samples in a pass, or None if it never ends.
    batch_size: int | None
    threads: int
    seed: int | None
    process: int = field(default_factory=os.getpid)

    def as_numpy_iterator(self) -> Iterator[Nested]:
        if os.getpid() != self.process and (names := [m.name for m in self.members if m.calls_tensorflow]):
            raise RldsModError(
                f"The samples of {listed(names)} need TensorFlow, which would hang in a forked process. "
                "Give the DataLoader num_workers=0."
            )
        samples = self._samples(_reader_share())
        if self.batch_size is None:
            return samples
        return map(_stacked, iter(lambda: list(itertools.islice(samples, self.batch_size)), []))

    def _samples(self, share: ReaderShare) -> Iterator[Nested]:
        rng = np.random.default_rng(None if self.seed is None else [self.seed, share.first])
        numbers = [_shuffled(len(member), share, int(rng.integers(2**63))) for member in self.members]
        blocks = (rng.choice(len(numbers), _DRAWS_AT_ONCE, p=self.sample_weights) for _ in itertools.count())
        turns = itertools.islice(itertools.chain.from_iterable(blocks), self.limit)
        rejections = [0] * len(self.members)
        retries: list[int] = []
        waiting: deque[tuple[list[int], Future[list[Nested | None]]]] = deque()
        pool = ThreadPoolExecutor(self.threads, _THREAD_NAME)

        def start_block() -> None:
            if members := [*retries, *itertools.islice(turns, _BLOCK - len(retries))]:
                seeds = rng.integers(2**63, size=len(members)).tolist()
                draws = [(self.members[m], next(numbers[m]), s) for m, s in zip(members, seeds, strict=True)]
                waiting.append((members, pool.submit(_make_block, draws)))
            retries.clear()

        try:
            for _ in range(0, max(_SAMPLES_AHEAD, 2 * (self.batch_size or 0)), _BLOCK):
                start_block()
            while waiting:
                members, future = waiting.popleft()
                samples = future.result()
                for member, sample in zip(members, samples, strict=True):
                    rejections[member] = rejections[member] + 1 if sample is None else 0
                    if sample is None:
                        _check_rejections(self.members[member], rejections[member])
                        retries.append(member)  # The dataset keeps its turn, so the weights hold.
                start_block()
                yield from filter(None, samples)
        finally:
            for _, future in waiting:  # `cancel_futures` fails while the interpreter exits.
                future.cancel()
            # The garbage collector may close this on one of the pool's own threads.
            pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME))


def _make_block(draws: Sequence[tuple[Samples, int, int]]) -> list[Nested | None]:
    """The numbers of all come first: between pictures, which fill the CPU's caches, Python is much slower."""
    samples = [member.draw(number, seed) for member, number, seed in draws]
    return [sample and sample | {"observation": dict(sample["observation"])} for sample in samples]


def _shuffled(total: int, share: ReaderShare, seed: int) -> Iterator[int]:
    """A reader's own samples, in a new order each epoch. The parts are fixed, so seeds need not agree."""
    own = range(share.first, total, share.stride) if total >= share.stride else range(total)
    order = Mixture([len(own)], [1.0], seed)
    for start in itertools.count(0, _DRAWS_AT_ONCE):
        _, places, _ = order.draws(np.arange(start, start + _DRAWS_AT_ONCE))
        # In a permutation that all readers share. Every nth step could give one only the odd steps.
        yield from permuted(own.start + own.step * places, total, np.zeros(len(places), np.uint64)).tolist()


def _check_rejections(member: Samples, in_a_row: int) -> None:
    if in_a_row > max(2 * len(member), _MIN_REJECTIONS_TO_GIVE_UP):
        raise RldsModError(
            f"{member.name} gives no sample in this rank: its filters rejected {in_a_row:,} in a row."
        )


def _reader_share() -> ReaderShare:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    worker = None
    if torch := sys.modules.get("torch"):
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        worker = torch.utils.data.get_worker_info()
    return ReaderShare(rank, ranks, worker.id, worker.num_workers) if worker else ReaderShare(rank, ranks)


def _stacked(samples: Sequence[Nested]) -> Nested:
    first = samples[0]
    batch = LazyDict() if isinstance(first, LazyDict) else {}
    for key in first:
        stack = partial(_stacked_values, samples, key)
        batch[key] = Lazy(stack) if isinstance(first, LazyDict) and first.is_pending(key) else stack()
    return batch


def _stacked_values(samples: Sequence[Nested], key: str) -> Nested | np.ndarray:
    values = [sample[key] for sample in samples]
    if isinstance(values[0], dict):
        return _stacked(values)
    return np.array(values, object) if isinstance(values[0], bytes) else np.stack(values)
