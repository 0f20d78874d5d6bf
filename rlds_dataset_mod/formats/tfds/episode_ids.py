"""The side file that keeps each episode's id and origin, so that the shards keep their bytes.

It has a line for each record, in the order of the shards: the id, the record's CRC and the origin, between
tabs. The provenance says which bytes belong to each shard. A line counts only for a record with that CRC.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import xxhash

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.storage import Entry, Location

IDS_FILE = "episode_ids.tsv"
_BREAKS = re.compile(r"[\t\r\n]")


def id_line(identity: Identity, crc: int) -> str:
    return f"{identity.id}\t{crc:08x}\t{_BREAKS.sub(' ', identity.origin)}\n"


def facts_of_part(lines: Sequence[str]) -> Json:
    """Packed, since the process that publishes holds those of every episode."""
    return {"ids": base64.b64encode(zlib.compress("".join(lines).encode(errors="replace"), 1)).decode()}


def write_ids(folder: Location, parts_of_shards: Mapping[str, Sequence[Part]]) -> dict[str, Json]:
    """Returns what the provenance says of each shard's lines."""
    entries, start = {}, 0
    with (folder / IDS_FILE).create() as file:
        for name, parts in parts_of_shards.items():
            lines = b"".join(map(_lines_of, parts))
            file.write(lines)
            entries[name] = {"start": start, "bytes": len(lines), "checksum": xxhash.xxh3_64_hexdigest(lines)}
            start += len(lines)
    return entries


def _lines_of(part: Part) -> bytes:
    if "ids" not in part.facts:  # A release before 0.3.0 wrote it.
        return b"\t\t\n" * part.episodes
    return zlib.decompress(base64.b64decode(part.facts["ids"]))


@dataclass(frozen=True)
class StoredIds:
    """Where the lines of one shard are."""

    file: Location
    found: Entry | None
    start: int
    size: int
    checksum: str

    @classmethod
    def of(cls, folder: Location, found: Entry | None, shard_entry: object) -> StoredIds | None:
        match shard_entry:
            case {"ids": {"start": int(start), "bytes": int(size), "checksum": str(checksum)}}:
                return cls(folder / IDS_FILE, found, start, size, checksum)
        return None

    def identity(self, number: int, crc: int) -> Identity | None:
        lines = _read_lines(self)
        if number < len(lines):
            stored_id, stored_crc, origin = lines[number].decode().split("\t")
            if not stored_id:
                return None
            if int(stored_crc, 16) == crc:
                return Identity(stored_id, origin)
        warn(f"{self.file} is missing or does not match the shards, so the episodes concerned get new ids.")
        return None


@lru_cache(maxsize=32)
def _read_lines(ids: StoredIds) -> list[bytes]:
    if ids.found is None or not 0 <= ids.start <= ids.start + ids.size <= ids.found.size:
        return []
    data = ids.file.read_range(ids.found.size, ids.start, ids.size)
    return data.splitlines() if xxhash.xxh3_64_hexdigest(data) == ids.checksum else []
