"""Cuts iterators of episodes into tasks as it goes, holding one episode at a time."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from rlds_dataset_mod.console import SECONDS_BETWEEN_PLAIN_LINES, Console, counted, show
from rlds_dataset_mod.engine.events import Event, events_sent_to
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.episodes import cell_map
from rlds_dataset_mod.episodes.leaf import Path
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.python.inference import Feature
from rlds_dataset_mod.formats.python.source import NOWHERE, Fetch, IteratorShard
from rlds_dataset_mod.formats.source import Span

# Of values as they are given. JPEG makes a shard of about a tenth of that.
TASK_BYTES = 512 << 20


def refuse_for_iterator(what: str) -> NoReturn:
    raise RldsModError(
        f"{what} needs episodes that can be counted and read again, which an iterator's cannot. "
        "Pass a list, or paths with load=; or write the dataset first and then modify it."
    )


class _Countable(Iterator[Fetch]):
    """An iterator that knows how much it has given and whether there is more."""

    def __init__(self, fetches: Iterator[Fetch]) -> None:
        self._fetches, self.count = fetches, 0
        self._ahead: list[Fetch] = []

    def has_more(self) -> bool:
        self._ahead = self._ahead or list(itertools.islice(self._fetches, 1))
        return bool(self._ahead)

    def __next__(self) -> Fetch:
        if not self.has_more():
            raise StopIteration
        self.count += 1
        return self._ahead.pop()


@dataclass
class Stream:
    splits: Mapping[str, Iterator[Fetch]]
    features: Mapping[Path, Feature]
    episode_bytes: int | None  # None if each split must be one task.
    threads: int
    console: Console

    def run(self, run_task: Callable[[Task], Receipt]) -> Iterator[tuple[Task, Receipt]]:
        splits = {split: _Countable(fetches) for split, fetches in self.splits.items()}
        next_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES

        def on_event(event: Event) -> None:
            nonlocal next_line
            if isinstance(event, str):
                self.console.warn(event)
            elif time.monotonic() >= next_line and not self.console.quiet:
                next_line = time.monotonic() + SECONDS_BETWEEN_PLAIN_LINES
                show(f"{counted(sum(s.count for s in splits.values()), 'episode')} so far", on_stderr=True)

        threads_before, cell_map.available_threads = cell_map.available_threads, lambda: self.threads
        try:
            numbers = itertools.count()
            for split, fetches in splits.items():
                episode_bytes = self.episode_bytes
                while fetches.has_more():
                    start = fetches.count
                    most = sys.maxsize if episode_bytes is None else TASK_BYTES // max(episode_bytes, 1) + 1
                    shard = IteratorShard(NOWHERE, split, most, start, 0, "", self.features, fetches)
                    task = Task(next(numbers), Span(split, start, start + most), (shard,))
                    with events_sent_to(on_event):
                        receipt = run_task(task)
                    receipt.episodes_in = fetches.count - start
                    episode_bytes = episode_bytes and receipt.bytes_in // receipt.episodes_in
                    yield Task(task.number, Span(split, start, fetches.count)), receipt
                    if self.episode_bytes is None:
                        break  # A mod may have stopped reading, as one that takes the first few does.
        finally:
            cell_map.available_threads = threads_before
