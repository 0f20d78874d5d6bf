"""Turns the tasks' parts into shards: a large part is one as it stands, and small ones are joined."""

from __future__ import annotations

from collections.abc import Sequence

from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.provenance import Checksummer, file_checksum
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.pipeline.receipt import Part
from rlds_dataset_mod.pipeline.staging import SMALL_PART_BYTES, Staging
from rlds_dataset_mod.storage import Location

_JOINED_SHARD_BYTES = 32 << 20
# Joining remote parts sends them over the network again, so it is done only against a swarm of crumbs.
_SMALL_REMOTE_PART_BYTES = 1 << 20
_MAX_SMALL_REMOTE_SHARDS = 128


def group_parts(parts: Sequence[Part], is_remote: bool) -> list[list[Part]]:
    least = SMALL_PART_BYTES
    if is_remote:
        small = sum(part.size < _SMALL_REMOTE_PART_BYTES for part in parts)
        least = _SMALL_REMOTE_PART_BYTES if small > _MAX_SMALL_REMOTE_SHARDS else 0
    groups: list[list[Part]] = []
    room = 0
    for part in parts:
        if room <= 0 or part.size >= least:
            groups.append([])
            room = _JOINED_SHARD_BYTES if part.size < least else 0
        groups[-1].append(part)
        room -= part.size
    return groups


def write_shard(staging: Staging, parts: Sequence[Part], shard: Location) -> Json:
    """Returns the shard's entry in the provenance file."""
    if len(parts) == 1:
        staging.part(parts[0]).clone_to(shard)
        checksum = parts[0].checksum
    else:
        with shard.create() as file:
            joined = Checksummer(file)
            for part in parts:
                if file_checksum(staging.part(part), part.size, copy_to=joined) != part.checksum:
                    staging.part(part).remove()
                    raise RldsModError(
                        f"{staging.part(part)} changed after it was written; the disk may be failing. "
                        "Run the same command to write it again."
                    )
        checksum = joined.checksum
    return {
        "episodes": sum(part.episodes for part in parts),
        "bytes": sum(part.size for part in parts),
        "checksum": checksum,
    }
