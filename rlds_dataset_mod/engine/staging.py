"""The folder beside the target where unfinished work is kept, and the locks that keep runs apart.

job.json     the job's identity and its tasks
scans/       what a first pass found out, for jobs that need one
parts/       the files that tasks wrote
moves/       where parts went while publishing, on a disk without hard links
receipts/    one for each finished task
failed-early see `note_early_failure`
*.lock       see `gate` and `claim`
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass

from rlds_dataset_mod.engine.differences import describe_differences
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.plan import Task, has_stamps
from rlds_dataset_mod.engine.receipt import Receipt, is_unchanged
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.provenance import check_format, file_checksum
from rlds_dataset_mod.formats.sink import SMALL_PART_BYTES, Part
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.storage import PARALLEL_REQUESTS, Entry, Location, LockHeld
from rlds_dataset_mod.storage.json_files import dump_json, read_json

STAGING_FORMAT = 2
STAGING_SUFFIX, JOB_FILE = ".incomplete", "job.json"
_FAILED_EARLY = "failed-early"


@dataclass(frozen=True)
class Staging:
    target: Location

    @property
    def folder(self) -> Location:
        # TFDS looks only at folders that are named like a version.
        return self.target.parent / f".{self.target.name}{STAGING_SUFFIX}"

    @property
    def parts(self) -> Location:
        return self.folder / "parts"

    @property
    def scans(self) -> Location:
        return self.folder / "scans"

    def part(self, part: Part) -> Location:
        return self.parts / part.file

    def gate(self) -> AbstractContextManager[None]:
        """Held briefly, to start a run and to publish."""
        return (self.folder / "gate.lock").lock(wait=True)

    @contextmanager
    def claim(self, identity: Json, index: int, count: int) -> Iterator[None]:
        """Held while job `index` of `count` runs. Only the rest of its array may run beside it."""
        is_same_job = self.saved_identity() == identity
        with ExitStack() as held:
            try:
                for name in self.folder.listing():
                    if name.startswith("run-") and not (is_same_job and name.endswith(f"-of-{count}.lock")):
                        with (self.folder / name).lock(wait=False):
                            pass
                held.enter_context((self.folder / f"run-{index}-of-{count}.lock").lock(wait=False))
            except LockHeld:
                raise RldsModError(
                    f"Another run is writing {self.target}. Wait for it to end, or stop it."
                ) from None
            yield

    def saved_identity(self) -> Json | None:
        saved = self._saved_job()
        return saved and saved["job"]

    def _saved_job(self) -> Json | None:
        file = self.folder / JOB_FILE
        if not file.stat():
            return None
        try:
            saved = read_json(file)
        except RldsModError as error:
            raise RldsModError(f"{error} To start again, delete {self.folder}.") from None
        check_format(file, saved, STAGING_FORMAT)
        return saved

    def open(self, job: Job, overwrite: bool) -> list[Task]:
        """The job's tasks: as they were first planned, if it is being resumed."""
        saved = self._saved_job()
        if saved is None or saved["job"] != job.identity:
            if not overwrite:
                self.refuse_other_job(job.identity)
            # Without working locks, another job of the array may have begun since job.json was looked for.
            if self.saved_identity() != job.identity:
                for name in ("receipts", "parts", "scans", _FAILED_EARLY):
                    (self.folder / name).remove()
            saved = {"format_version": STAGING_FORMAT, "job": job.identity, "tasks": job.spans}
            (self.folder / JOB_FILE).write_bytes(dump_json(saved))
        self.parts.make_folder()
        return job.tasks([Span(*span) for span in saved["tasks"]])

    def note_early_failure(self) -> None:
        """Until the first task is done, another job may discard the work. The same job still resumes it."""
        with suppress(OSError):  # The failure may be a full disk.
            (self.folder / _FAILED_EARLY).write_bytes(b"1", is_durable=False)

    def refuse_other_job(self, identity: Json) -> None:
        saved = self._saved_job()
        if saved is None or saved["job"] == identity:
            return
        finished = self.finished_tasks()
        if 0 in finished or (finished and not (self.folder / _FAILED_EARLY).stat()):
            raise RldsModError(
                f"{self.folder} holds unfinished work of a different job "
                f"({len(finished):,} of its {len(saved['tasks']):,} tasks are done):\n"
                f"{describe_differences(saved['job'], identity)}\n"
                "Run that job again to finish it, or add --overwrite to discard its work."
            )

    def save_receipt(self, receipt: Receipt) -> None:
        # A receipt that a power cut blanks only has its task done again.
        self._receipt_file(receipt.task).write_bytes(json.dumps(receipt.to_json()).encode(), is_durable=False)

    def drop_receipt(self, task_number: int) -> None:
        self._receipt_file(task_number).remove()

    def finished_tasks(self) -> set[int]:
        stems = (name.removesuffix(".json") for name in (self.folder / "receipts").listing())
        return {int(stem) for stem in stems if stem.isdecimal()}

    def sound_receipts(self, job: Job, tasks: Sequence[Task]) -> dict[int, Receipt]:
        """The receipts of those tasks whose work is intact and whose source has not changed since."""
        finished, parts, job_digest = self.finished_tasks(), self.parts.listing(), job.digest

        def load(task: Task) -> Receipt | None:
            try:
                receipt = Receipt.from_json(json.loads(self._receipt_file(task.number).read_bytes()))
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                return None
            is_ours = receipt.job in ("", job_digest)  # Release 0.1.0 did not note the job.
            return (
                receipt if is_ours and all(self._is_intact(part, parts) for part in receipt.parts) else None
            )

        candidates = [task for task in tasks if task.number in finished]
        with ThreadPoolExecutor(PARALLEL_REQUESTS if self.target.is_remote else 1) as pool:
            receipts = list(pool.map(load, candidates))
        return {
            task.number: receipt
            for task, receipt in zip(candidates, receipts, strict=True)
            if receipt
            and (
                (receipt.source_stamp == task.source_stamp and has_stamps(task.shards))
                or is_unchanged(receipt.source_content, receipt.skipped, [task])
            )
        }

    def _is_intact(self, part: Part, parts: dict[str, Entry]) -> bool:
        entry = parts.get(part.file)
        if entry is None or entry.size != part.size:
            return False
        is_durable = self.target.is_remote or part.size >= SMALL_PART_BYTES
        if is_durable and entry.stamp and entry.stamp == part.stamp:
            return True
        return file_checksum(self.part(part), part.size) == part.checksum

    def discard_work(self, tasks: Sequence[Task]) -> None:
        """Removes what earlier attempts at these tasks left, which may be what filled the disk."""
        numbers = {task.number for task in tasks}
        for number in numbers & self.finished_tasks():
            self.drop_receipt(number)
        for name in self.parts.listing():
            prefix = name.partition("-")[0]
            if prefix.isdecimal() and int(prefix) in numbers:
                (self.parts / name).remove()

    def clear(self) -> None:
        # Another job of the array may be making its lock here; it clears the folder in its turn.
        with suppress(OSError):
            self.folder.remove()

    def _receipt_file(self, task_number: int) -> Location:
        return self.folder / "receipts" / f"{task_number}.json"
