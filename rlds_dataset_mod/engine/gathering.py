"""Runs a pass over every episode whose small results are kept for a resumed run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task, has_stamps
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import digest


@dataclass(frozen=True)
class StagedGatherer:
    """Without `staging`, as in a dry run, nothing is written and the results are held in memory."""

    options: Options
    console: Console
    staging: Staging | None = None

    def gather(self, name: str, work: Callable[[Task], bytes], tasks: Sequence[Task]) -> Iterator[bytes]:
        files = {task.number: file for task in tasks if (file := self._file(name, task))}
        held: dict[int, bytes] = {}
        # Each job of an array needs all the results. It makes its own share first, and then looks again.
        own = tasks[self.options.job_index or 0 :: self.options.num_jobs]
        for batch in (own, tasks):
            saved = self.staging.scans.listing() if self.staging else {}
            done = {*held, *(number for number, file in files.items() if file.name in saved)}
            if pending := [task for task in batch if task.number not in done]:
                with closing(execute(work, pending, self.options, self.console, self.staging)) as results:
                    for task, facts in results:
                        if task.number in files:
                            files[task.number].write_bytes(facts)
                        else:
                            held[task.number] = facts
        for task in tasks:
            yield held.pop(task.number) if task.number in held else files[task.number].read_bytes()

    def _file(self, name: str, task: Task) -> Location | None:
        if self.staging is None or not has_stamps(task.shards):
            return None
        return self.staging.scans / f"{name}-{digest([task.span, task.source_stamp])}"
