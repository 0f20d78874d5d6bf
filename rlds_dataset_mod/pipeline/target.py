"""Decides whether a job may write to its target, and whether it already has."""

from __future__ import annotations

from rlds_dataset_mod.datasets.features_json import FEATURES_FILE
from rlds_dataset_mod.datasets.folder import INFO_FILE
from rlds_dataset_mod.datasets.json_files import digest
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.provenance import PROVENANCE_FILE, file_checksum, read_provenance
from rlds_dataset_mod.datasets.source import Source
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.pipeline.job import Job, describe_differences
from rlds_dataset_mod.pipeline.options import Options
from rlds_dataset_mod.pipeline.receipt import is_unchanged
from rlds_dataset_mod.pipeline.staging import Staging
from rlds_dataset_mod.storage import Location

# In the staging folder: a remote target without dataset_info.json is this tool's unfinished copy.
PUBLISHING_MARK = "publishing"


def refuse_overlap(source: Source, target: Location) -> None:
    overlaps = source.folder.contains(target) or target.contains(source.folder)
    if not overlaps and not target.is_remote and target.stat():
        # A source made of links into the target would go with it.
        shards = [shard.location for shards in source.splits.values() for shard in shards]
        overlaps = any(map(target.contains, shards))
    if overlaps:
        raise RldsModError(
            f"The target {target} overlaps the source {source.folder}, which is never written to. "
            "Choose another --target_dir, or an --output_name."
        )


def source_stamp(job: Job) -> str:
    return digest([(shard.size, shard.stamp) for shards in job.shards.values() for shard in shards])


def finished_provenance(job: Job, options: Options) -> Json | None:
    """The target's provenance if this very job made it; None if the job may write there. Otherwise raises."""
    target = job.target
    entry, files = target.stat(), target.listing()
    if entry is None or (entry.is_folder and not files):
        return None
    if INFO_FILE not in files:
        if (Staging(target).folder / PUBLISHING_MARK).stat():
            return None
        raise RldsModError(
            f"{target} exists and is not a dataset, so not even --overwrite replaces it. Move it away, "
            f"or choose another --target_dir. It holds: {listed(files, 10)}."
        )
    try:
        provenance = read_provenance(target)
        difference = _difference(job, options, provenance)
    except RldsModError as error:
        provenance, difference = None, f"  {error}"
    if difference is None:
        return provenance
    if options.overwrite:
        return None
    raise RldsModError(
        f"{target} already holds a different dataset:\n{difference}\nAdd --overwrite to replace it."
    )


def _difference(job: Job, options: Options, provenance: Json | None) -> str | None:
    if provenance is None:
        return f"  it has no {PROVENANCE_FILE}, so this tool did not make it"
    if provenance["job"] != job.identity:
        return describe_differences(provenance["job"], job.identity)
    source, skipped = provenance["source"], provenance["skipped"]
    if skipped and options.on_error != "skip":
        return f"  it was made with --on_error=skip and lacks {len(skipped)} damaged episodes"
    if source["stamp"] != source_stamp(job) and not is_unchanged(
        int(source["content"], 16), skipped, job.tasks()
    ):
        return "  the source's shards have changed since it was made"
    overwrites_alone = options.overwrite and options.num_jobs == 1
    if overwrites_alone and any("code" in mod for mod in job.mods):
        return "  a mod of the user's may depend on something that its hash does not cover"
    # Reading every byte is worth it only when the user has asked for a damaged dataset to be replaced.
    if damaged := damaged_files(job.target, provenance, reads_all=overwrites_alone):
        return f"  these files of it are missing or damaged: {listed(damaged, 10)}"
    return None


def damaged_files(target: Location, provenance: Json, reads_all: bool = False) -> list[str]:
    files = target.listing()
    return [
        name
        for name, shard in provenance["shards"].items()
        if name not in files
        or files[name].size != shard["bytes"]
        or (reads_all and file_checksum(target / name, shard["bytes"]) != shard["checksum"])
    ] + [name for name in (INFO_FILE, FEATURES_FILE) if name not in files]
