"""Makes a dataset of finished tasks. It appears whole or not at all, and may be interrupted anywhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rlds_dataset_mod.engine.assembly import StagedAssembly, abandon, begin_assembly, move_into_place
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.receipt import Receipt, combine_content
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.target import PUBLISHING_MARK, damaged_files, source_stamp
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.meaning import meaning_to_json
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, PROVENANCE_FORMAT, TOOL_NAME
from rlds_dataset_mod.formats.sink import Assembled
from rlds_dataset_mod.storage.json_files import dump_json
from rlds_dataset_mod.version import __version__


def publish(job: Job, staging: Staging, receipts: Sequence[Receipt], may_replace: bool, workers: int) -> Json:
    """Returns the provenance. `receipts` are those of every task, in order."""
    if job.target.is_remote:  # There is no rename, so the target itself is filled.
        (staging.folder / PUBLISHING_MARK).write_bytes(b"1")
        (job.target / job.sink.MARKER).remove()
        job.target.remove()
        job.target.make_folder()
        return _assemble(job, StagedAssembly(staging, job.target, workers), receipts)
    assembly = begin_assembly(staging, workers)
    try:
        provenance = _assemble(job, assembly, receipts)
        move_into_place(assembly, may_replace)
    except BaseException:
        abandon(staging, assembly.folder)
        raise
    return provenance


def _assemble(job: Job, assembly: StagedAssembly, receipts: Sequence[Receipt]) -> Json:
    parts = {
        split: [part for receipt in receipts for part in receipt.parts if part.split == split]
        for split in job.splits
    }
    assembled = job.sink.assemble(parts, assembly, job.target)
    provenance = _provenance(job, receipts, assembled)
    (assembly.folder / PROVENANCE_FILE).write_bytes(dump_json(provenance))
    if lacking := damaged_files(assembly.folder, provenance, [*job.sink.METADATA_FILES, PROVENANCE_FILE]):
        raise RldsModError(
            f"{job.target} was not published, because {listed(lacking, 5)} went missing while it was put "
            "together. Finished work is kept: run the same command."
        )
    # Last, because in an object store this file is what makes the folder a dataset.
    (assembly.folder / job.sink.MARKER).write_bytes(assembled.marker)
    return provenance


def _provenance(job: Job, receipts: Sequence[Receipt], assembled: Assembled) -> Json:
    skipped = [episode for receipt in receipts for episode in receipt.skipped]
    skipped_by_split = Counter(episode["split"] for episode in skipped)
    earlier = job.source.provenance if job.source else None
    leaves = job.sink.schema.leaves
    return {
        "format_version": PROVENANCE_FORMAT,
        "tool": {"name": TOOL_NAME, "version": __version__},
        "job": job.identity,
        "source": {
            **(job.source.describe() if job.source else {}),
            "bytes": sum(receipt.bytes_in for receipt in receipts),
            "stamp": source_stamp(job),
            "content": f"{combine_content(receipt.source_content for receipt in receipts):016x}",
        },
        "mods": [
            {**mod, "dropped_episodes": tally["episodes"], "dropped_steps": tally["steps"]}
            for mod, tally in zip(job.mods, job.total_tallies(receipts), strict=True)
        ],
        "splits": {
            split: {
                "episodes_in": sum(receipt.episodes_in for receipt in receipts if receipt.split == split),
                "episodes_out": assembled.episodes.get(split, 0),
                "skipped": skipped_by_split[split],
            }
            for split in job.splits
        },
        "shards": assembled.files,
        "skipped": skipped,
        **({"notes": list(assembled.notes)} if assembled.notes else {}),
        "flipped_channels": sorted(key for key, leaf in leaves.items() if leaf.channels_flipped),
        "history": [*earlier["history"], _as_history(earlier)] if earlier else [],
        "meaning": meaning_to_json(job.sink.schema),
    }


def _as_history(provenance: Json) -> Json:
    return {name: value for name, value in provenance.items() if name not in ("history", "shards")}
