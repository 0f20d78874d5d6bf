"""Shares the last tasks of a small job among many workers, without changing what those tasks write.

A task writes a shard or a video file, so planning more tasks would change the output. Instead, each piece of
a task encodes its episodes into a spool file, and the worker that finishes last gives them all to the sink.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.engine.plan import Task, cut_evenly, may_start_inside
from rlds_dataset_mod.engine.receipt import Receipt, combine_content, stored_tallies, total_tallies
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.storage import Location

Output = tuple[str, object]  # An episode's split, and what the sink made of it.

# With this many tasks for each worker, waiting for the last task costs about a tenth of the time.
_ENOUGH_TASKS_A_WORKER = 7
# A piece is this share of a worker's work, or one episode.
_PIECES_A_WORKER = 16
_SORTED_A_WORKER, _FEW_EPISODES = 3, 4


@dataclass(frozen=True, kw_only=True)
class Piece(Task):
    name: str  # Of this attempt at the task. It starts with the task's number, as the names of parts do.
    position: int
    count: int
    is_checked: bool = True

    @property
    def checks_first_output(self) -> bool:
        return self.is_checked

    def hand_in(self, outputs: Iterable[Output | DataError], receipt: Receipt, folder: Location) -> bool:
        """Spools the outputs, and says whether all the pieces are now there. Two pieces may both say so."""
        receipts = self._files(folder, "receipt")
        # If its worker died after this, another piece may be reading the spool.
        if not receipts[self.position].stat():
            _spool(outputs, self._files(folder, "spool")[self.position])
            receipts[self.position].write_bytes(pickle.dumps(receipt), is_durable=False)
        return all(file.stat() for file in receipts)

    def receipt_of_whole(self, folder: Location) -> Receipt:
        receipts: list[Receipt] = [pickle.loads(file.read_bytes()) for file in self._files(folder, "receipt")]
        dropped: dict[str, list[int]] = {}
        for mod, episodes in (item for receipt in receipts for item in receipt.dropped.items()):
            dropped.setdefault(mod, []).extend(episodes)
        return dataclasses.replace(
            receipts[0],
            episodes_in=sum(receipt.episodes_in for receipt in receipts),
            source_content=combine_content(receipt.source_content for receipt in receipts),
            bytes_in=sum(receipt.bytes_in for receipt in receipts),
            tallies=stored_tallies(total_tallies(receipts, len(receipts[0].tallies))),
            dropped=dropped,
        )

    def outputs_of_whole(self, folder: Location) -> Iterator[Output]:
        """Only the first output's fault counts, or the number of workers would decide whether jobs fail."""
        is_first = True
        for spool in self._files(folder, "spool"):
            with open(spool.url, "rb") as file:
                while file.peek(1):
                    if not isinstance(output := pickle.load(file), DataError):
                        yield output
                    elif is_first:
                        raise output
                    is_first = False
                    del output

    def _files(self, folder: Location, kind: str) -> list[Location]:
        return [folder / f"{self.name}-{position}.{kind}" for position in range(self.count)]


def _spool(outputs: Iterable[Output | DataError], spool: Location) -> None:
    with spool.create(durable_from=sys.maxsize) as file:  # No later run reads it.
        for output in outputs:
            pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
            pickler.dispatch_table = {memoryview: lambda view: (bytes, (view.tobytes(),))}
            pickler.dump(output)
            del output, pickler  # Or they would stay in memory while the next episode is converted.


def with_last_in_pieces(tasks: Sequence[Task], plan: Sequence[Span], workers: int) -> list[Task]:
    """`tasks` are those of the job's whole `plan` that are still to do."""
    if workers == 1 or len(plan) >= _ENOUGH_TASKS_A_WORKER * workers:
        return list(tasks)
    # A split that is one task may have to be seen in order.
    tasks_in_split = Counter(span.split for span in plan)
    most = -(-_PIECES_A_WORKER * workers // len(plan))
    # Enough pieces to outlast the longest of the tasks that stay whole.
    result = list(tasks[: -2 * workers])
    for task in tasks[-2 * workers :]:
        may_cut = tasks_in_split[task.span.split] > 1 and _can_be_read_in_pieces(task)
        count = min(most, task.episodes) if may_cut else 1
        result += _cut(task, count) if count > 1 else [task]
    # Where single episodes decide when the workers finish, the short ones should come last.
    last = result[-_SORTED_A_WORKER * workers :]
    if all(task.episodes <= _FEW_EPISODES for task in last):
        result[-len(last) :] = sorted(last, key=_size, reverse=True)
    return result


def _size(task: Task) -> float:
    parts = ((shard, shard.numbers_in(task.span)) for shard in task.shards)
    return sum(shard.size_at(numbers) for shard, numbers in parts if numbers)


def _can_be_read_in_pieces(task: Task) -> bool:
    return bool(task.shards) and all(may_start_inside(s.episodes, s.location.is_remote) for s in task.shards)


def _cut(task: Task, count: int) -> list[Piece]:
    name = f"{task.number}-{os.urandom(6).hex()}"
    return [
        Piece(task.number, span, task.shards, name=name, position=position, count=count)
        for position, span in enumerate(cut_evenly(task.span, count))
    ]
