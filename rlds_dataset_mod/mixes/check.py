"""Finds out where one dataset of a mix stands, writing nothing."""

from __future__ import annotations

from contextlib import suppress

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.differences import describe_differences
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.summary import summary_of
from rlds_dataset_mod.engine.target import finished_provenance, incompleteness
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.provenance import read_provenance
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.tfds.folder import find_dataset
from rlds_dataset_mod.formats.tfds.sink import TfdsSink
from rlds_dataset_mod.jobs.identity import request_identity
from rlds_dataset_mod.jobs.modify import plan_job
from rlds_dataset_mod.mixes.entry import Entry
from rlds_dataset_mod.mixes.outcome import Outcome
from rlds_dataset_mod.mods.loading.choice import choose_mods
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.storage import Location


def plan_entry(entry: Entry, target_dir: Location | None, options: Options, console: Console) -> Job:
    job = plan_job(entry.source, None, target_dir, entry.mods, options, console)
    # The mix was checked for collisions by the entries' names, so the output must bear that name.
    assert job.source is not None
    if (options.output_name or job.source.name.name) != entry.name_in_target:
        raise RldsModError(
            f"{entry.source} is a dataset called {job.source.name.name}. "
            f'Write dataset = "{job.source.name.name}", and the folder that holds it as data_dir.'
        )
    return job


def check_entry(entry: Entry, target_dir: Location | None, options: Options, console: Console) -> Outcome:
    """Raises whatever would stop the dataset's conversion from starting."""
    try:
        job = plan_entry(entry, target_dir, options, console)
        return _standing(entry, job, options) if target_dir else _to_do(entry, job, is_begun=False)
    except RldsModError as error:
        if target_dir and (outcome := _finished_without_source(entry, target_dir, options, error)):
            return outcome
        raise


def _standing(entry: Entry, job: Job, options: Options) -> Outcome:
    staging = Staging(job.target)
    provenance = finished_provenance(job, options)
    # After a run that was killed as it tidied up, the next one has that left to do.
    if provenance and staging.saved_identity() != job.identity:
        return Outcome.of(entry, summary_of(provenance, "already_done", str(job.target)))
    if not options.overwrite:
        staging.refuse_other_job(job.identity)
    return _to_do(entry, job, is_begun=staging.saved_identity() == job.identity)


def _to_do(entry: Entry, job: Job, is_begun: bool) -> Outcome:
    ends = {span.split: span.stop for span in job.spans}
    size = sum(
        (shard.size or 0) * min(ends[split] - shard.first_index, shard.episodes) // shard.episodes
        for split, shards in job.shards.items()
        for shard in shards
    )
    episodes = sum(span.stop - span.start for span in job.spans)
    note = "replacing what is there" if job.target.listing() and not is_begun else ""
    return Outcome(entry, "to_resume" if is_begun else "to_convert", episodes, size, note=note)


def _finished_without_source(
    entry: Entry, target_dir: Location, options: Options, why_not_planned: RldsModError
) -> Outcome | None:
    """People delete each download once it is converted. None if there is a source, or no output of ours."""
    try:
        target = find_dataset(entry.output(target_dir))
        provenance = read_provenance(target)
    except RldsModError:
        return None
    if provenance is None or _source_is_whole(entry):
        return None
    made = dict(provenance["job"])
    plugins = [Plugin.read(path) for path in options.plugin]
    chosen = choose_mods(entry.mods)
    mods = [mod.identity_in_first_release() for mod in chosen]
    asked = request_identity(
        mods if mods == made.get("mods") else [mod.identity() for mod in chosen], plugins, options
    )
    made.pop("sequential", None)  # It follows from the mods.
    made["source"] = provenance["source"].get("name", "").partition(":")[0].partition("/")[0]
    asked["source"] = entry.name
    # Only the source could say whether these were all of its splits.
    made["splits"] = sorted(made.get("splits", ()))
    asked["splits"] = sorted(set(options.splits)) or made["splits"]
    if options.allow_missing_shards:
        made.pop("missing_shards", None)
    flaw = (
        f"it was made differently:\n{describe_differences(made, asked)}"
        if made != asked
        else incompleteness(target, provenance, TfdsSink.METADATA_FILES, options)
    )
    if flaw:
        raise RldsModError(f"{why_not_planned}\n{target} is there, but {flaw}")
    return Outcome.of(entry, summary_of(provenance, "already_done", str(target)), "source gone")


def _source_is_whole(entry: Entry) -> bool:
    with suppress(RldsModError):
        splits = open_source(entry.source).splits
        return all(shard.size is not None for shards in splits.values() for shard in shards)
    return False
