"""Cuts a job into tasks from metadata alone, so the output never depends on who runs them."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlds_dataset_mod.datasets.json_files import digest
from rlds_dataset_mod.datasets.shards import Record, Shard, read_shard

# Enough tasks to keep cores busy to the end, few enough that their fixed cost does not show.
_PREFERRED_TASK_BYTES = 8 << 20
_MIN_TASKS, _MAX_TASKS = 16, 1024
_MAX_TASK_BYTES = 1 << 30
# Starting inside a remote shard costs one request for each record before the start.
_MAX_REMOTE_RECORDS_TO_SPLIT = 512


class Span(NamedTuple):
    """Episodes start..stop of a split."""

    split: str
    start: int
    stop: int


class Extent(NamedTuple):
    """Episodes that lie together, such as those of one shard."""

    span: Span
    size: float
    is_remote: bool = False


@dataclass(frozen=True)
class Task:
    number: int
    span: Span
    shards: tuple[Shard, ...] = ()

    def __str__(self) -> str:
        return f"{self.span.split}[{self.span.start}:{self.span.stop}]"

    @property
    def episodes(self) -> int:
        return self.span.stop - self.span.start

    @property
    def source_stamp(self) -> str:
        return digest([(shard.size, shard.stamp) for shard in self.shards])

    def records(self, payloads: bool = True) -> Iterator[tuple[Shard, Record]]:
        for shard in self.shards:
            start = max(self.span.start - shard.first_index, 0)
            stop = min(self.span.stop - shard.first_index, shard.episodes)
            for record in read_shard(shard, start, stop, payloads):
                yield shard, record
                del record  # Or it would stay in memory while the next is read.


def plan_spans(extents: Sequence[Extent], may_join: bool = True) -> list[Span]:
    total = sum(extent.size for extent in extents)
    count = min(max(total / _PREFERRED_TASK_BYTES, _MIN_TASKS), _MAX_TASKS)
    task_bytes = max(min(total / count, _MAX_TASK_BYTES), 1e-9)
    spans: list[Span] = []
    open_bytes = task_bytes
    for (split, start, stop), size, is_remote in extents:
        episodes = stop - start
        pieces = min(max(round(size / task_bytes), 1), episodes)
        if is_remote and episodes > _MAX_REMOTE_RECORDS_TO_SPLIT:
            pieces = 1
        follows = bool(spans) and (spans[-1].split, spans[-1].stop) == (split, start)
        if may_join and follows and open_bytes + size <= task_bytes:
            spans[-1] = spans[-1]._replace(stop=stop)
            open_bytes += size
        elif episodes:
            cuts = [start + episodes * piece // pieces for piece in range(pieces + 1)]
            spans += (Span(split, first, last) for first, last in itertools.pairwise(cuts))
            open_bytes = size
    return spans


def make_tasks(spans: Sequence[Span], shards: Mapping[str, Sequence[Shard]]) -> list[Task]:
    tasks = []
    for number, span in enumerate(spans):
        in_split = shards.get(span.split, ())
        first = bisect.bisect_right(
            in_split, span.start, key=lambda shard: shard.first_index + shard.episodes
        )
        last = bisect.bisect_left(in_split, span.stop, key=lambda shard: shard.first_index)
        tasks.append(Task(number, span, tuple(in_split[first:last])))
    return tasks
