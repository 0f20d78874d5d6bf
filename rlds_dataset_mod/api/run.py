"""What every function here does with a job once it is planned."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlds_dataset_mod.console import Console, warnings_sent_to
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.engine.workers import workers_started_early
from rlds_dataset_mod.formats.slow_imports import writer_modules

if TYPE_CHECKING:
    from rlds_dataset_mod.jobs.rewrite import Rewrite

# A list, or text with commas, as on the command line.
Texts = str | Sequence[str]
Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def run_or_try(plan: Callable[[Console], Rewrite], options: Options) -> Summary:
    """Runs the job, or only a sample of it for `dry_run`.

    `plan` should import what it needs itself: workers start soonest if NumPy is not imported before this.
    """
    console = Console(options.quiet)
    with workers_started_early(options, *_modules_for_workers(options)):
        from rlds_dataset_mod.engine.run import run_job
        from rlds_dataset_mod.mods.loading.fingerprint import ignoring_changes_by_the_run

        with ignoring_changes_by_the_run(), warnings_sent_to(console.warn):
            rewrite = plan(console)
            if options.preview or options.dry_run:
                from rlds_dataset_mod.reports import trial

                rewrite = rewrite.decided()
                if options.preview:
                    trial.write_preview(rewrite, options.preview)
            job = rewrite.job
            summary = trial.dry_run(rewrite) if options.dry_run else run_job(job, options, console)
            # A run that wrote episodes has listed the dropped ones from its receipts.
            if options.dropped and summary.status in ("dry_run", "already_done") and not job.stream:
                from rlds_dataset_mod.jobs.dropped import list_dropped_without_writing

                list_dropped_without_writing(job, options, console)
            return summary


def _modules_for_workers(options: Options) -> list[str]:
    """A guess, which changes only how soon the work begins."""
    modules = ["rlds_dataset_mod.engine.run", "rlds_dataset_mod.jobs.rewrite"]
    modules += writer_modules(options)
    for plugin in options.plugin:
        with suppress(OSError):  # Planning reports it.
            if re.search(rb"import tensorflow\b|def mod_dataset", Path(plugin).expanduser().read_bytes()):
                return [*modules, "tensorflow"]
    return modules
