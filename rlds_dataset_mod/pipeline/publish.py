"""Makes a dataset of finished tasks. It appears whole or not at all, and may be interrupted anywhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from rlds_dataset_mod import __version__
from rlds_dataset_mod.datasets.features_json import schema_files
from rlds_dataset_mod.datasets.folder import DEFAULT_CONFIG_FILE, INFO_FILE, default_config
from rlds_dataset_mod.datasets.json_files import dump_json
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.metadata import info_with_splits, side_files
from rlds_dataset_mod.datasets.provenance import PROVENANCE_FILE, PROVENANCE_FORMAT, TOOL_NAME
from rlds_dataset_mod.datasets.source import DEFAULT_TEMPLATE, shard_name
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES, DROPPED_STEPS, Tally
from rlds_dataset_mod.pipeline.job import Job
from rlds_dataset_mod.pipeline.receipt import Receipt, combine_content
from rlds_dataset_mod.pipeline.sharding import group_parts, write_shard
from rlds_dataset_mod.pipeline.staging import PARALLEL_REQUESTS, Staging
from rlds_dataset_mod.pipeline.target import PUBLISHING_MARK, source_stamp
from rlds_dataset_mod.records.framing import FRAMING_BYTES
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.local import rename_durably

_REPLACED = "replaced"


def publish(job: Job, staging: Staging, receipts: Sequence[Receipt]) -> Json:
    """Returns the provenance. `receipts` are those of every task, in order."""
    files = (
        {
            name: (job.source.folder / name).read_bytes()
            for name, is_copied in side_files(job.source).items()
            if is_copied
        }
        if job.source
        else {}
    )
    folder = _empty_folder_to_fill(staging)
    shards = _write_shards(job, staging, receipts, folder)
    provenance = _provenance(job, receipts, shards)
    files |= schema_files(job.schema) | {PROVENANCE_FILE: dump_json(provenance)}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    _set_default_config(job)
    lengths = {split: [shard["episodes"] for shard in found.values()] for split, found in shards.items()}
    payload_bytes = {
        split: sum(shard["bytes"] - FRAMING_BYTES * shard["episodes"] for shard in found.values())
        for split, found in shards.items()
    }
    # Last, because in an object store this file is what makes the folder a dataset.
    (folder / INFO_FILE).write_bytes(dump_json(info_with_splits(job.info, lengths, payload_bytes)))
    if not job.target.is_remote:
        (staging.folder / _REPLACED).remove()
        if job.target.stat():
            rename_durably(job.target, staging.folder / _REPLACED)
        try:
            rename_durably(folder, job.target)
        finally:
            restore_replaced(staging)
    return provenance


def restore_replaced(staging: Staging) -> None:
    """Puts the old dataset back if a run ended between moving it out and moving the new one in."""
    replaced = staging.folder / _REPLACED
    if not staging.target.is_remote and replaced.stat() and not staging.target.stat():
        rename_durably(replaced, staging.target)


def _empty_folder_to_fill(staging: Staging) -> Location:
    folder = staging.folder / "dataset"
    if staging.target.is_remote:  # There is no rename, so the target itself is filled.
        folder = staging.target
        (staging.folder / PUBLISHING_MARK).write_bytes(b"1")
        (folder / INFO_FILE).remove()
    folder.remove()
    folder.make_folder()
    return folder


def _write_shards(
    job: Job, staging: Staging, receipts: Sequence[Receipt], folder: Location
) -> dict[str, dict[str, Json]]:
    """Each shard's provenance entry, by split and file name. A split without episodes has none."""
    pool = ThreadPoolExecutor(PARALLEL_REQUESTS if folder.is_remote else 4)
    try:
        futures: dict[str, dict] = {}
        for split in job.splits:
            parts = [part for receipt in receipts for part in receipt.parts if part.split == split]
            groups = group_parts(parts, folder.is_remote)
            for index, group in enumerate(groups):
                name = shard_name(DEFAULT_TEMPLATE, job.info["name"], split, "tfrecord", index, len(groups))
                futures.setdefault(split, {})[name] = pool.submit(write_shard, staging, group, folder / name)
        return {
            split: {name: future.result() for name, future in found.items()}
            for split, found in futures.items()
        }
    finally:
        pool.shutdown(cancel_futures=True)


def _set_default_config(job: Job) -> None:
    """Without this file, TFDS does not find a dataset that has configs by its bare name."""
    if job.name.config is None:
        return
    dataset_folder = job.target.parent.parent
    is_sources_default = job.source and default_config(job.source.folder.parent.parent) == job.name.config
    if is_sources_default or not default_config(dataset_folder):
        (dataset_folder / DEFAULT_CONFIG_FILE).write_bytes(
            dump_json({"default_config_name": job.name.config})
        )


def total_tallies(job: Job, receipts: Sequence[Receipt]) -> list[Tally]:
    totals = [Tally() for _ in job.mods]
    for receipt in receipts:
        for total, tally in zip(totals, receipt.tallies, strict=True):
            total.update(tally)
    return totals


def _provenance(job: Job, receipts: Sequence[Receipt], shards: dict[str, dict[str, Json]]) -> Json:
    skipped = [episode for receipt in receipts for episode in receipt.skipped]
    skipped_by_split = Counter(episode["split"] for episode in skipped)
    earlier = job.source.provenance if job.source else None
    history = [*earlier["history"], _as_history(earlier)] if earlier else []
    source = {"name": str(job.source.name), "path": str(job.source.folder)} if job.source else {}
    return {
        "format_version": PROVENANCE_FORMAT,
        "tool": {"name": TOOL_NAME, "version": __version__},
        "job": job.identity,
        "source": {
            **source,
            "bytes": sum(receipt.bytes_in for receipt in receipts),
            "stamp": source_stamp(job),
            "content": f"{combine_content(receipt.source_content for receipt in receipts):016x}",
        },
        "mods": [
            {**mod, "dropped_episodes": tally[DROPPED_EPISODES], "dropped_steps": tally[DROPPED_STEPS]}
            for mod, tally in zip(job.mods, total_tallies(job, receipts), strict=True)
        ],
        "splits": {
            split: {
                "episodes_in": sum(receipt.episodes_in for receipt in receipts if receipt.split == split),
                "episodes_out": sum(shard["episodes"] for shard in shards.get(split, {}).values()),
                "skipped": skipped_by_split[split],
            }
            for split in job.splits
        },
        "shards": {name: shard for found in shards.values() for name, shard in found.items()},
        "skipped": skipped,
        "flipped_channels": sorted(key for key, leaf in job.schema.leaves.items() if leaf.channels_flipped),
        "history": history,
    }


def _as_history(provenance: Json) -> Json:
    return {name: value for name, value in provenance.items() if name not in ("history", "shards")}
