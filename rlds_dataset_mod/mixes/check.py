"""Finds out where one dataset of a mix stands, writing nothing."""

from __future__ import annotations

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.summary import summary_of
from rlds_dataset_mod.engine.target import finished_provenance
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.jobs.rewrite import plan_rewrite
from rlds_dataset_mod.mixes.deleted_source import finished_without_source
from rlds_dataset_mod.mixes.entry import MergeEntry, MixEntry
from rlds_dataset_mod.mixes.outcome import Outcome
from rlds_dataset_mod.pipeline.merge import Merge
from rlds_dataset_mod.storage import Location


def plan_entry(entry: MixEntry, target_dir: Location | None, options: Options, console: Console) -> Job:
    if isinstance(entry, MergeEntry):
        sources, own_mods = [m.source for m in entry.members], [m.mods for m in entry.members]
        merge = Merge(sources, own_mods, entry.keep_common, entry.source_key)
        return plan_rewrite(merge, None, target_dir, entry.mods, options, console).job
    job = plan_rewrite(entry.source, None, target_dir, entry.mods, options, console).job
    # The mix was checked for collisions by the entries' names, so the output must bear that name.
    assert job.source is not None
    if (options.output_name or job.source.name.name) != entry.name_in_target:
        raise RldsModError(
            f"{entry.source} is a dataset called {job.source.name.name}. "
            f'Write dataset = "{job.source.name.name}", and the folder that holds it as data_dir.'
        )
    return job


def check_entry(entry: MixEntry, target_dir: Location | None, options: Options, console: Console) -> Outcome:
    """Raises whatever would stop the dataset's conversion from starting."""
    try:
        job = plan_entry(entry, target_dir, options, console)
        return _state_of_target(entry, job, options) if target_dir else _to_do(entry, job, is_begun=False)
    except RldsModError as error:
        if target_dir and (outcome := finished_without_source(entry, target_dir, options, error)):
            return outcome
        raise


def _state_of_target(entry: MixEntry, job: Job, options: Options) -> Outcome:
    staging = Staging(job.target)
    provenance = finished_provenance(job, options)
    # After a run that was killed as it tidied up, the next one has that left to do.
    if provenance and staging.saved_identity() != job.identity:
        return Outcome.of(entry, summary_of(provenance, "already_done", str(job.target)))
    if not options.overwrite:
        staging.refuse_other_job(job.identity)
    return _to_do(entry, job, is_begun=staging.saved_identity() == job.identity)


def _to_do(entry: MixEntry, job: Job, is_begun: bool) -> Outcome:
    size = sum(
        shard.size_of(len(shard.numbers_in(task.span))) for task in job.tasks() for shard in task.shards
    )
    episodes = sum(span.stop - span.start for span in job.spans)
    note = "replacing what is there" if job.target.listing() and not is_begun else ""
    return Outcome(entry, "to_resume" if is_begun else "to_convert", episodes, round(size), note=note)
