"""Takes a job from its plan to a published dataset, picking up whatever an earlier run finished."""

from __future__ import annotations

import dataclasses
import time
from contextlib import ExitStack, closing, suppress

from rlds_dataset_mod.console import Console, counted, warnings_sent_to
from rlds_dataset_mod.engine.assembly import recover, refuse_unreplaceable, try_renaming
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.gathering import StagedGatherer
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.pieces import with_last_in_pieces
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.publish import publish
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.summary import Summary, describe, summary_of
from rlds_dataset_mod.engine.target import finished_provenance
from rlds_dataset_mod.engine.task import TaskRunner
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed, out_of_memory
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE
from rlds_dataset_mod.storage.local import DISK_FULL


def run_job(job: Job, options: Options, console: Console) -> Summary:
    try:
        with warnings_sent_to(console.warn):
            summary = _Run(job, options, console).to_the_end()
    except MemoryError:
        raise out_of_memory() from None
    except OSError as error:
        if error.errno not in DISK_FULL:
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
        refuse_unreplaceable(job.target)
        job.sink.check_ready()
        with ExitStack() as claim:
            with staging.gate():
                recover(staging)
                if summary := self._published_meanwhile():
                    return summary
                claim.enter_context(staging.claim(job.identity, self.index, self.count))
                tasks = staging.open(job, self.options.overwrite)
                share = tasks[self.index :: self.count]
                receipts = {
                    number: receipt
                    for number, receipt in staging.sound_receipts(job, share).items()
                    if self._may_keep(receipt)
                }
                staging.discard_work([task for task in share if task.number not in receipts])
            is_resumed = bool(receipts)
            try:
                try_renaming(staging)
                if job.decide:
                    self.job = job.decide(StagedGatherer(self.options, self.console, staging))
                self._work(share, receipts)
                tasks += self._stream(receipts)
            except Exception:
                if summary := self._published_by_another():
                    return summary
                if self.count == 1 and not is_resumed:
                    self._yield_to_a_cure()
                raise
            with staging.gate():
                return self._published_meanwhile() or self._publish_if_complete(tasks, receipts)

    def _yield_to_a_cure(self) -> None:
        """A run that could not even do its first task must not block the changed command that comes next.

        Other workers may have finished a few tasks meanwhile, which one worker would not have begun.
        """
        finished = self.staging.finished_tasks()
        if not finished:
            self.staging.clear()
        elif 0 not in finished:
            self.staging.note_early_failure()

    def _published_meanwhile(self) -> Summary | None:
        provenance = finished_provenance(self.job, self.options)
        if provenance and self.staging.saved_identity() in (None, self.job.identity):
            self.staging.clear()
        return self._already_done(provenance) if provenance else None

    def _already_done(self, provenance: Json) -> Summary:
        return summary_of(provenance, "already_done", str(self.job.target))

    def _published_by_another(self) -> Summary | None:
        """Where locks do not work, a run may fail only because another has published and cleared up."""
        with suppress(RldsModError, OSError):
            if self.count > 1 and (provenance := finished_provenance(self.job, self.options)):
                return self._already_done(provenance)
        return None

    def _may_keep(self, receipt: Receipt) -> bool:
        return self.options.on_error == "skip" or not receipt.skipped

    def _work(self, share: list[Task], receipts: dict[int, Receipt]) -> None:
        job, options, console = self.job, self.options, self.console
        # A change in one shard can alter what was decided about the episodes of every other.
        if outdated := [
            t for t in share if t.number in receipts and receipts[t.number].decision != job.decision
        ]:
            self.staging.discard_work(outdated)
            for task in outdated:
                del receipts[task.number]
        pending = [task for task in share if task.number not in receipts]
        done = sum(receipt.episodes_in for receipt in receipts.values())
        total = done + sum(task.episodes for task in pending)
        if receipts:
            self.console.say(f"Resuming: {done:,} of {counted(total, 'episode')} are already converted.")
        if not pending:
            return
        runner = TaskRunner(job.recipe, job.sink, self.staging, job.digest)
        # Pieces meet in files on one machine's disk. A task checks episodes closely until one is not skipped,
        # which pieces cannot do side by side.
        if options.executor == "local" and not job.target.is_remote and options.on_error != "skip":
            pending = with_last_in_pieces(pending, job.spans, options.local_workers)
        with closing(execute(runner.task_or_piece, pending, options, console, self.staging, done)) as results:
            receipts.update((task.number, receipt) for task, receipt in results if receipt)

    def _stream(self, receipts: dict[int, Receipt]) -> list[Task]:
        """Runs the job's stream, if it has one, and returns the tasks that it made."""
        job, tasks = self.job, []
        if job.stream:
            self.staging.parts.remove()  # A stream cannot be resumed, so nothing of an earlier one is kept.
            self.staging.parts.make_folder()
            for task, receipt in job.stream(TaskRunner(job.recipe, job.sink, self.staging, job.digest)):
                self.staging.drop_receipt(task.number)
                tasks.append(task)
                receipts[task.number] = receipt
        return tasks

    def _publish_if_complete(self, tasks: list[Task], receipts: dict[int, Receipt]) -> Summary:
        job = self.job
        finished = self.staging.finished_tasks() if self.count > 1 else set(receipts)
        if all(task.number in finished for task in tasks):
            others = [task for task in tasks if task.number not in receipts]
            theirs = self.staging.sound_receipts(job, others) if others else {}
            receipts = receipts | {
                n: receipt for n, receipt in theirs.items() if receipt.decision == job.decision
            }
            self._refuse_others_skips(receipts)
            if unsound := {task.number % self.count for task in others if task.number not in receipts}:
                if summary := self._published_by_another():
                    return summary
                raise RldsModError(
                    f"{job.target} is not published, because the work of --job_index "
                    f"{listed(sorted(unsound), 20)} is damaged or out of date. This job's work is kept: "
                    "run those again."
                )
            finished = set(receipts)
        if waiting_for := sorted({task.number % self.count for task in tasks if task.number not in finished}):
            self.console.say(
                f"Job {self.index} of {self.count} has done its share. The last to finish publishes "
                f"{job.target}; still to finish: --job_index {listed(waiting_for, 20)}."
            )
            return Summary(status="waiting", path=str(job.target))
        in_order = [receipts[task.number] for task in tasks]
        report, warnings = job.report(job.total_tallies(in_order))
        skipped = [episode for receipt in in_order for episode in receipt.skipped]
        if not any(receipt.parts for receipt in in_order):
            self.staging.clear()
            reasons = [
                *report,
                *([f"{len(skipped):,} damaged, the first: {skipped[0]['error']}"] if skipped else []),
            ]
            raise RldsModError("; ".join(["No episode is left, so no dataset was written", *reasons]) + ".")
        job.before_publishing(in_order)
        try:
            provenance = publish(
                job, self.staging, in_order, self.options.overwrite, self.options.local_workers
            )
        except (RldsModError, OSError):
            if published := self._published_by_another():
                return published
            raise
        summary = summary_of(provenance, "converted", str(job.target))
        self.staging.clear()
        for line in (*provenance.get("notes", ()), *report):
            self.console.say(line)
        for warning in warnings:
            self.console.warn(warning)
        for split in job.splits:
            if split not in summary.splits:
                self.console.warn(f"split {split} has no episodes left and is left out of the dataset.")
        if skipped:
            self.console.warn(
                f"skipped {counted(len(skipped), 'damaged episode')}, "
                f"listed in {job.target / PROVENANCE_FILE}."
            )
        return summary

    def _refuse_others_skips(self, receipts: dict[int, Receipt]) -> None:
        if jobs := {
            number % self.count for number, receipt in receipts.items() if not self._may_keep(receipt)
        }:
            raise RldsModError(
                f"--job_index {listed(sorted(jobs), 20)} ran with --on_error=skip and left out damaged "
                f"episodes, so this job, which ran without it, does not publish {self.job.target}. "
                "Its work is kept. "
                "Run it again with --on_error=skip, or mend the source and run those jobs without it."
            )
