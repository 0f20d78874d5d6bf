"""Runs one task. Every executor calls this, and decides only where."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from rlds_dataset_mod.engine.job import PackedRecipe
from rlds_dataset_mod.engine.pieces import Output, Piece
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
        return self._write(task, receipt, self.recipe.open().convert(task, receipt, self.sink.encode))

    def task_or_piece(self, task: Task) -> Receipt | None:
        """None for a piece of a task that is not complete yet."""
        if not isinstance(task, Piece):
            return self(task)
        receipt, folder = Receipt.for_task(task), self.staging.parts
        if not task.hand_in(self._outputs_of_piece(task, receipt), receipt, folder):
            return None
        return self._write(task, task.receipt_of_whole(folder), task.outputs_of_whole(folder))

    def _outputs_of_piece(self, piece: Piece, receipt: Receipt) -> Iterator[Output | DataError]:
        """Any piece may hold the task's first output, so each checks its own and passes on a fault."""
        recipe = self.recipe.open()
        outputs = recipe.convert(piece, receipt, self.sink.encode)
        try:
            yield from itertools.islice(outputs, 1)
        except DataError as fault:
            yield fault
            vars(receipt).update(vars(Receipt.for_task(piece)))
            outputs = recipe.convert(replace(piece, is_checked=False), receipt, self.sink.encode)
        yield from outputs

    def _write(self, task: Task, receipt: Receipt, outputs: Iterable[Output]) -> Receipt:
        files: list[PartFiles] = []
        writers: dict[str, Callable[[object], None]] = {}
        with ExitStack() as open_files:
            for split, encoded in outputs:
                if split not in writers:
                    files.append(PartFiles(self.staging.parts, task.number, split))
                    writers[split] = open_files.enter_context(self.sink.open_parts(files[-1]))
                try:
                    writers[split](encoded)
                except DataError as error:
                    raise RldsModError(f"Cannot write an episode of {task}: {error}.") from None
                del encoded  # It keeps the source's record in memory.
        receipt.job = self.job_digest
        receipt.parts = [part for of_split in files for part in of_split.finished]
        self.staging.save_receipt(receipt)
        return receipt
