"""Takes a job from its plan to a published dataset, picking up whatever an earlier run finished."""

from __future__ import annotations

import dataclasses
import errno
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.provenance import PROVENANCE_FILE
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.pipeline.job import Job
from rlds_dataset_mod.pipeline.options import Options
from rlds_dataset_mod.pipeline.plan import Task
from rlds_dataset_mod.pipeline.publish import publish, restore_replaced, total_tallies
from rlds_dataset_mod.pipeline.receipt import Receipt
from rlds_dataset_mod.pipeline.staging import Staging
from rlds_dataset_mod.pipeline.summary import Summary, describe, summary_of
from rlds_dataset_mod.pipeline.target import finished_provenance
from rlds_dataset_mod.pipeline.task import TaskRunner
from rlds_dataset_mod.workers import run_tasks, usable_cores


def run_job(job: Job, options: Options, console: Console) -> Summary:
    try:
        summary = _Run(job, options, console).to_the_end()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RldsModError(
            f"Cannot write {error.filename or job.target}: {error.strerror}. Finished work is kept: "
            "make room and run the same command."
        ) from None
    summary = dataclasses.replace(
        summary, seconds=time.monotonic() - console.started, warnings=console.warnings
    )
    if summary.status != "waiting":
        console.say(describe(summary))
    return summary


def local_workers(options: Options) -> int:
    # A worker holds one episode at a time.
    return min(options.n_workers or usable_cores(), options.max_episodes_in_memory)


class _Run:
    def __init__(self, job: Job, options: Options, console: Console) -> None:
        self.job, self.options, self.console = job, options, console
        self.staging = Staging(job.target)
        self.index, self.count = options.job_index or 0, options.num_jobs

    def to_the_end(self) -> Summary:
        job, staging = self.job, self.staging
        # Without a lock first, so that a refusal or a finished job writes nothing at all.
        if not staging.folder.stat() and (provenance := finished_provenance(job, self.options)):
            return self._already_done(provenance)
        with ExitStack() as claim:
            with staging.gate():
                restore_replaced(staging)
                if summary := self._published_meanwhile():
                    return summary
                claim.enter_context(staging.claim(job.identity, self.index, self.count))
                tasks = staging.open(job, self.options.overwrite)
                share = tasks[self.index :: self.count]
                receipts = self._sound_receipts(share)
                pending = [task for task in share if task.number not in receipts]
                staging.discard_work(pending)
            try:
                self._work(pending, receipts)
            except Exception:
                if self.count == 1 and not staging.finished_tasks():
                    staging.clear()
                raise
            with staging.gate():
                return self._published_meanwhile() or self._publish_if_complete(tasks, receipts)

    def _published_meanwhile(self) -> Summary | None:
        provenance = finished_provenance(self.job, self.options)
        if provenance and self.staging.saved_identity() in (None, self.job.identity):
            self.staging.clear()
        return self._already_done(provenance) if provenance else None

    def _already_done(self, provenance: Json) -> Summary:
        return summary_of(provenance, "already_done", str(self.job.target))

    def _sound_receipts(self, tasks: Sequence[Task]) -> dict[int, Receipt]:
        return self.staging.sound_receipts(tasks, allow_skipped=self.options.on_error == "skip")

    def _work(self, pending: list[Task], receipts: dict[int, Receipt]) -> None:
        done = sum(receipt.episodes_in for receipt in receipts.values())
        total = done + sum(task.episodes for task in pending)
        if receipts:
            self.console.say(f"Resuming: {done:,} of {counted(total, 'episode')} are already converted.")
        if not pending:
            return
        with (
            self.console.progress(total, "episodes", done) as advance,
            closing(self._execute(pending)) as results,
        ):
            for receipt in results:
                receipts[receipt.task] = receipt
                advance(receipt.episodes_in)

    def _execute(self, tasks: list[Task]) -> Generator[Receipt, None, None]:
        runner = TaskRunner(self.job.recipe, self.staging)
        if self.options.executor == "ray":
            from rlds_dataset_mod.pipeline.ray_executor import run_on_ray

            return run_on_ray(runner, tasks, self.options)
        return run_tasks(runner, tasks, local_workers(self.options))

    def _publish_if_complete(self, tasks: list[Task], receipts: dict[int, Receipt]) -> Summary:
        job = self.job
        finished = self.staging.finished_tasks() if self.count > 1 else set(receipts)
        if len(finished) == len(tasks):
            others = [task for task in tasks if task.number not in receipts]
            receipts = receipts | (self._sound_receipts(others) if others else {})
            finished = set(receipts)
        if waiting_for := sorted({task.number % self.count for task in tasks if task.number not in finished}):
            self.console.say(
                f"Job {self.index} of {self.count} has done its share. The last to finish publishes "
                f"{job.target}; still to finish: --job_index {listed(waiting_for, 20)}."
            )
            return Summary(status="waiting", path=str(job.target))
        in_order = [receipts[task.number] for task in tasks]
        report = job.report(total_tallies(job, in_order)) if job.report else []
        skipped = [episode for receipt in in_order for episode in receipt.skipped]
        if not any(receipt.parts for receipt in in_order):
            self.staging.clear()
            reasons = [
                *report,
                *([f"{len(skipped):,} damaged, the first: {skipped[0]['error']}"] if skipped else []),
            ]
            raise RldsModError("; ".join(["No episode is left, so no dataset was written", *reasons]) + ".")
        summary = summary_of(publish(job, self.staging, in_order), "converted", str(job.target))
        self.staging.clear()
        for line in report:
            self.console.say(line)
        for split in job.splits:
            if split not in summary.splits:
                self.console.warn(
                    f"split {split} has no episodes left and is left out, as TFDS cannot read it."
                )
        if skipped:
            self.console.warn(
                f"skipped {counted(len(skipped), 'damaged episode')}, "
                f"listed in {job.target / PROVENANCE_FILE}."
            )
        return summary
