"""What every function here does with a job once it is planned."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from rlds_dataset_mod.console import Console, warnings_sent_to
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.engine.workers import workers_started_early

if TYPE_CHECKING:
    from rlds_dataset_mod.engine.job import Job


def run_or_try(plan: Callable[[Console], Job], options: Options) -> Summary:
    """Runs the job, or only a sample of it for `dry_run`.

    NumPy and the rest are imported after the workers have started, so `plan` should import what it needs.
    """
    console = Console(options.quiet)
    with workers_started_early(options, "rlds_dataset_mod.engine.task", "rlds_dataset_mod.jobs.mod_recipe"):
        from rlds_dataset_mod.engine.run import run_job
        from rlds_dataset_mod.mods.loading.fingerprint import ignoring_changes_by_the_run

        with ignoring_changes_by_the_run(), warnings_sent_to(console.warn):
            job = plan(console)
            if options.preview or options.dry_run:
                from rlds_dataset_mod.reports import trial

                job = trial.decided(job, options, console)
                if options.preview:
                    trial.write_preview(job, options.preview, console)
            summary = (
                trial.dry_run(job, options, console) if options.dry_run else run_job(job, options, console)
            )
            # A run that wrote episodes has listed the dropped ones from its receipts.
            if options.dropped and summary.status in ("dry_run", "already_done") and not job.stream:
                from rlds_dataset_mod.jobs.dropped import list_dropped_without_writing

                list_dropped_without_writing(job, options, console)
            return summary
