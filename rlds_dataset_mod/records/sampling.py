"""Shuffling one stream and mixing several."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import TypeVar

from rlds_dataset_mod.records.files import NumberedRecord, PathLike, RecordFile
from rlds_dataset_mod.records.sharding import ReaderShare

T = TypeVar("T")

_DRAWS_AT_ONCE = 256


def shuffled(items: Iterable[T], queue_size: int, rng: random.Random) -> Iterator[T]:
    remaining = iter(items)
    queue = list(islice(remaining, queue_size))
    for item in remaining:
        position = int(rng.random() * queue_size)
        yield queue[position]
        queue[position] = item
    rng.shuffle(queue)
    while queue:
        yield queue.pop()


def check_weights(weights: Sequence[float], parameter: str) -> None:
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(f"{parameter} needs weights that are not negative and not all zero, not {weights}.")


def interleaved(streams: Sequence[Iterator[T]], weights: Sequence[float], rng: random.Random) -> Iterator[T]:
    """Every item of every stream. The next comes from each unfinished stream in proportion to its weight."""
    unfinished = dict(enumerate(weights))
    while unfinished:
        for position in rng.choices(list(unfinished), list(unfinished.values()), k=_DRAWS_AT_ONCE):
            try:
                item = next(streams[position])
            except StopIteration:
                unfinished.pop(position, None)
            else:
                yield item


def repeated(read: Callable[[ReaderShare], Iterator[T]], share: ReaderShare) -> Iterator[T]:
    """One pass after another. It ends only if there are no items at all.

    Shares differ in size, so a reader that kept its own would repeat those items at a rate of its own.
    """
    empty_in_a_row = 0
    while empty_in_a_row < share.stride:
        empty_in_a_row += 1
        for item in read(share):
            empty_in_a_row = 0
            yield item
        share = share.next_reader()


class FileMixture:
    """Files that are read together, the next record coming from each in proportion to its weight."""

    def __init__(
        self,
        data_pattern: PathLike,
        index_pattern: PathLike | None,
        splits: Mapping[str, float],
        infinite: bool,
    ) -> None:
        check_weights(list(splits.values()), "splits")
        names = [name for name, weight in splits.items() if weight]
        paths = [str(data_pattern).format(name) for name in names]
        if len(set(paths)) < len(paths):
            raise ValueError(f"data_pattern needs a {{}} for the name of each split: {data_pattern}")
        self.files = [
            RecordFile(path, str(index_pattern).format(name) if index_pattern else None)
            for name, path in zip(names, paths, strict=True)
        ]
        self.weights = [float(splits[name]) for name in names]
        self.infinite = infinite

    def read(self, share: ReaderShare, rng: random.Random, shuffle: bool = False) -> Iterator[NumberedRecord]:
        # Counting an unknown file as one record still starts each file at another reader.
        starts = accumulate((1 if file.count is None else file.count for file in self.files), initial=0)
        streams = []
        for file, start in zip(self.files, starts, strict=False):
            read = partial(file.read, shuffler=rng if shuffle else None)
            streams.append(repeated(read, share.after(start)) if self.infinite else read(share.after(start)))
        return interleaved(streams, self.weights, rng)
