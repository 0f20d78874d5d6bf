"""Cuts a job into tasks from metadata alone, so the output never depends on who runs them."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.formats.source import Extent, Shard, Span, StoredEpisode, read_span
from rlds_dataset_mod.storage.json_files import digest

# Enough tasks to keep cores busy to the end, few enough that their fixed cost does not show.
_PREFERRED_TASK_BYTES = 8 << 20
_QUICK_TASK_BYTES = 64 << 20  # For work that only reads and hashes.
_MIN_TASKS, _MAX_TASKS = 16, 1024
_MAX_TASK_BYTES = 1 << 30
# Starting inside a remote shard costs one request for each record before the start.
_MAX_REMOTE_RECORDS_TO_SPLIT = 512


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
    def checks_first_output(self) -> bool:
        """Whether the first episode that it writes is held to the schema."""
        return True

    @property
    def source_stamp(self) -> str:
        return stamp_of(self.shards)

    def read(self) -> Iterator[StoredEpisode]:
        """Its episodes. Asking for the next counts the last as done."""
        for stored in read_span(self.shards, self.span):
            yield stored
            del stored  # Or it would stay in memory while the next is read.
            episode_done()


def stamp_of(shards: Iterable[Shard]) -> str:
    return digest([(shard.size, shard.stamp) for shard in shards])


def has_stamps(shards: Iterable[Shard]) -> bool:
    """Whether equal stamps mean equal bytes. Some storage tells only a file's size."""
    return all(shard.stamp for shard in shards)


def whole_splits(extents: Sequence[Extent]) -> list[Span]:
    """One span for each split, for work that must see its episodes in order in one process."""
    by_split = itertools.groupby((extent.span for extent in extents), key=lambda span: span.split)
    groups = [list(spans) for _, spans in by_split]
    return [spans[0]._replace(stop=spans[-1].stop) for spans in groups]


def may_start_inside(shard_episodes: int, is_remote: bool) -> bool:
    return not is_remote or shard_episodes <= _MAX_REMOTE_RECORDS_TO_SPLIT


def cut_evenly(span: Span, count: int) -> list[Span]:
    cuts = [span.start + (span.stop - span.start) * number // count for number in range(count + 1)]
    return [Span(span.split, start, stop) for start, stop in itertools.pairwise(cuts)]


def plan_spans(extents: Sequence[Extent], may_join: bool = True, is_quick: bool = False) -> list[Span]:
    total = sum(extent.size for extent in extents)
    count = min(
        max(total / (_QUICK_TASK_BYTES if is_quick else _PREFERRED_TASK_BYTES), _MIN_TASKS), _MAX_TASKS
    )
    task_bytes = max(min(total / count, _MAX_TASK_BYTES), 1e-9)
    spans: list[Span] = []
    open_bytes = task_bytes
    for (split, start, stop), size, is_remote in extents:
        episodes = stop - start
        pieces = min(max(round(size / task_bytes), 1), episodes)
        if not may_start_inside(episodes, is_remote):
            pieces = 1
        follows = bool(spans) and (spans[-1].split, spans[-1].stop) == (split, start)
        if may_join and follows and open_bytes + size <= task_bytes:
            spans[-1] = spans[-1]._replace(stop=stop)
            open_bytes += size
        elif episodes:
            spans += cut_evenly(Span(split, start, stop), pieces)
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
