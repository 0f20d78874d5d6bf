"""Decides whether a job may write to its target, and whether it already has."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from rlds_dataset_mod.engine.differences import describe_differences
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.nesting import refuse_nesting
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import has_stamps, stamp_of
from rlds_dataset_mod.engine.receipt import is_unchanged
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, file_checksum, read_provenance
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.storage import Location

# In the staging folder: a remote target without its marker file is this tool's unfinished copy.
PUBLISHING_MARK = "publishing"


def refuse_overlap(source: Source, target: Location) -> None:
    overlaps = any(folder.contains(target) or target.contains(folder) for folder in source.folders())
    if not overlaps and not target.is_remote and target.stat():
        # A source made of links into the target would go with it.
        files = [file for shards in source.splits.values() for shard in shards for file in shard.files()]
        overlaps = any(map(target.contains, files))
    if overlaps:
        raise RldsModError(
            f"The target {target} overlaps the source {listed(source.folders(), 5)}, which is never written "
            "to. Choose another --target_dir, or an --output_name."
        )


def source_stamp(job: Job) -> str:
    return stamp_of(shard for shards in job.shards.values() for shard in shards)


def stored_identities(target: Location) -> list[Json]:
    """Those of the job that was begun at `target`, and of the one that was finished there."""
    found = []
    with suppress(RldsModError):  # The run itself says what is wrong with either file.
        found.append(Staging(target).saved_identity())
    with suppress(RldsModError):
        found.append((read_provenance(target) or {}).get("job"))
    return list(filter(None, found))


def finished_provenance(job: Job, options: Options) -> Json | None:
    """The target's provenance if this very job made it; None if the job may write there. Otherwise raises."""
    target = job.target
    entry, files = target.stat(), target.listing()
    is_free = entry is None or (entry.is_folder and not files)
    if is_free or not (target / job.sink.MARKER).stat():
        refuse_nesting(target)
        if is_free or (Staging(target).folder / PUBLISHING_MARK).stat():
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
    refuse_nesting(target)
    if options.overwrite:
        return None
    raise RldsModError(
        f"{target} already holds a different dataset:\n{difference}\nAdd --overwrite to replace it."
    )


def _difference(job: Job, options: Options, provenance: Json | None) -> str | None:
    if provenance is None:
        return f"  it has no {PROVENANCE_FILE}, so this tool did not make it"
    if job.stream:
        return "  episodes from an iterator cannot be compared with it"
    if provenance["job"] != job.identity:
        return describe_differences(provenance["job"], job.identity)
    source = provenance["source"]
    is_stamped_alike = source["stamp"] == source_stamp(job) and all(map(has_stamps, job.shards.values()))
    if not is_stamped_alike and not is_unchanged(
        int(source["content"], 16), provenance["skipped"], job.tasks()
    ):
        return "  the source's shards have changed since it was made"
    overwrites_alone = options.overwrite and options.num_jobs == 1
    if overwrites_alone and any("code" in part for part in (*job.mods, job.identity.get("source", {}))):
        return "  the user's code may depend on something that its hash does not cover"
    # Reading every byte is worth it only when the user has asked for a damaged dataset to be replaced.
    flaw = incompleteness(job.target, provenance, job.sink.METADATA_FILES, options, overwrites_alone)
    return flaw and f"  {flaw}"


def incompleteness(
    target: Location,
    provenance: Json,
    metadata_files: Sequence[str],
    options: Options,
    reads_all: bool = False,
) -> str | None:
    """Why a dataset that the same job made does not count as finished, if it does not."""
    if provenance["skipped"] and options.on_error != "skip":
        return f"it was made with --on_error=skip and lacks {len(provenance['skipped'])} damaged episodes"
    if damaged := damaged_files(target, provenance, metadata_files, reads_all):
        return f"these files of it are missing or damaged: {listed(damaged, 10)}"
    return None


def damaged_files(
    target: Location, provenance: Json, metadata_files: Sequence[str], reads_all: bool = False
) -> list[str]:
    listing = cache(lambda folder: (target / folder if folder else target).listing())

    def size(name: str) -> int | None:
        entry = listing(posixpath.dirname(name)).get(posixpath.basename(name))
        return entry.size if entry else None

    return [
        name
        for name, shard in provenance["shards"].items()
        if size(name) != shard["bytes"]
        or (reads_all and file_checksum(target / name, shard["bytes"]) != shard["checksum"])
    ] + [name for name in metadata_files if size(name) is None]
