"""Shuffling one stream and mixing several."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import TypeVar

from rlds_dataset_mod.records.files import PathLike, Record, RecordFile
from rlds_dataset_mod.records.sharding import ReaderShare

T = TypeVar("T")

_DRAWS_AT_ONCE = 256


def shuffled(items: Iterable[T], queue_size: int, chance: random.Random) -> Iterator[T]:
    remaining = iter(items)
    queue = list(islice(remaining, queue_size))
    for item in remaining:
        position = int(chance.random() * queue_size)
        yield queue[position]
        queue[position] = item
    chance.shuffle(queue)
    while queue:
        yield queue.pop()


class Mixture:
    """Files that are read together, the next record coming from each in proportion to its weight."""

    def __init__(
        self,
        data_pattern: PathLike,
        index_pattern: PathLike | None,
        splits: Mapping[str, float],
        infinite: bool,
    ) -> None:
        if not all(0 <= weight < math.inf for weight in splits.values()) or not any(splits.values()):
            raise ValueError(f"splits needs weights that are not negative and not all zero, not {splits}.")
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

    def read(self, shard: ReaderShare, chance: random.Random, shuffle: bool = False) -> Iterator[Record]:
        read_file = _read_for_ever if self.infinite else RecordFile.read
        # Counting an unknown file as one record still starts each file at another reader.
        starts = accumulate((1 if file.count is None else file.count for file in self.files), initial=0)
        weights = {
            read_file(file, shard.after(start), chance if shuffle else None): weight
            for file, weight, start in zip(self.files, self.weights, starts, strict=False)
        }
        while weights:
            for stream in chance.choices(list(weights), list(weights.values()), k=_DRAWS_AT_ONCE):
                record = next(stream, None)
                if record is None:
                    weights.pop(stream, None)
                else:
                    yield record


def _read_for_ever(file: RecordFile, shard: ReaderShare, shuffler: random.Random | None) -> Iterator[Record]:
    # A reader with no share of a small file takes all of it; otherwise the file would lose weight.
    for share in (shard, ReaderShare()):
        while (first := next(records := file.read(share, shuffler), None)) is not None:
            yield first
            yield from records
