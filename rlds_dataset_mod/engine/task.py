"""Runs one task. Every executor calls this, and decides only where."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rlds_dataset_mod.engine.job import PackedRecipe
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.sink import PartFiles, Sink


@dataclass(frozen=True)
class TaskRunner:
    recipe: PackedRecipe
    sink: Sink
    staging: Staging
    job_digest: str

    def __call__(self, task: Task) -> Receipt:
        receipt = Receipt.for_task(task)
        receipt.job = self.job_digest
        files: list[PartFiles] = []
        writers: dict[str, Callable[[Any], None]] = {}
        with ExitStack() as open_files:
            for split, encoded in self.recipe.open().convert(task, receipt, self.sink.encode):
                if split not in writers:
                    files.append(PartFiles(self.staging.parts, task.number, split))
                    writers[split] = open_files.enter_context(self.sink.open_parts(files[-1]))
                try:
                    writers[split](encoded)
                except DataError as error:
                    raise RldsModError(f"Cannot write an episode of {task}: {error}.") from None
                del encoded  # It keeps the source's record in memory.
        receipt.parts = [part for of_split in files for part in of_split.finished]
        self.staging.save_receipt(receipt)
        return receipt
