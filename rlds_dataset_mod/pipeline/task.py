"""Runs one task. Every executor calls this, and decides only where."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

from rlds_dataset_mod.datasets.provenance import Checksummer
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.pipeline.plan import Task
from rlds_dataset_mod.pipeline.receipt import Part, Receipt
from rlds_dataset_mod.pipeline.shipping import Parcel
from rlds_dataset_mod.pipeline.staging import SMALL_PART_BYTES, Staging
from rlds_dataset_mod.records.framing import Buffer, write_record


class Recipe(Protocol):
    def convert(self, task: Task, receipt: Receipt) -> Iterator[tuple[str, list[Buffer]]]:
        """Yields each output episode's split and record, in pieces; notes in `receipt` what it read."""


@dataclass(frozen=True)
class TaskRunner:
    recipe: Parcel[Recipe]
    staging: Staging

    def __call__(self, task: Task) -> Receipt:
        receipt = Receipt.for_task(task)
        files: dict[str, tuple[Part, Checksummer]] = {}
        with ExitStack() as open_files:
            for split, pieces in self.recipe.open().convert(task, receipt):
                if split not in files:
                    # A name of its own, so that an earlier attempt that is still alive cannot write to it.
                    part = Part(split, f"{task.number}-{os.urandom(6).hex()}.part")
                    file = self.staging.part(part).create(durable_from=SMALL_PART_BYTES)
                    files[split] = part, Checksummer(open_files.enter_context(file))
                part, sink = files[split]
                try:
                    write_record(sink, pieces)
                except DataError as error:
                    raise RldsModError(f"Cannot write an episode of {task}: {error}.") from None
                part.episodes += 1
                del pieces  # They keep the source's record in memory.
        for part, sink in files.values():
            entry = self.staging.part(part).stat()
            if entry is None or entry.size != sink.size:
                raise RldsModError(f"{self.staging.part(part)} is not the {sink.size:,} bytes just written.")
            part.size, part.checksum, part.stamp = sink.size, sink.checksum, entry.stamp
            receipt.parts.append(part)
        self.staging.save_receipt(receipt)
        return receipt
