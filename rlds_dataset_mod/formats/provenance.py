"""provenance.json: what a dataset was made from, how, and the checksums of its shards."""

from __future__ import annotations

import shutil

import xxhash

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import Buffer, ByteSink
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import read_json

PROVENANCE_FILE = "provenance.json"
PROVENANCE_FORMAT = 1
TOOL_NAME = "rlds_dataset_mod"
_FIELDS = {"source": dict, "job": dict, "splits": dict, "shards": dict, "mods": list}
_FIELDS |= {"skipped": list, "flipped_channels": list, "history": list}
_BLOCK_BYTES = 4 << 20


def read_provenance(folder: Location) -> Json | None:
    """None if there is no such file, or it is another tool's."""
    file = folder / PROVENANCE_FILE
    if not file.stat():
        return None
    provenance = read_json(file)
    if not isinstance(provenance.get("tool"), dict) or provenance["tool"].get("name") != TOOL_NAME:
        return None
    check_format(file, provenance, PROVENANCE_FORMAT)
    for name, kind in _FIELDS.items():
        if not isinstance(provenance.get(name), kind):
            raise RldsModError(f"{file} is damaged: {name!r} is missing or is not a {kind.__name__}.")
    return provenance


def check_format(file: Location, content: Json, newest: int) -> None:
    version = content.get("format_version")
    if not isinstance(version, int) or version > newest:
        raise RldsModError(
            f"{file} has format version {version}; this release reads up to {newest}. Upgrade {TOOL_NAME}."
        )


class Checksummer:
    """Passes bytes on to `sink`, if any, keeping their count and checksum."""

    def __init__(self, sink: ByteSink | None = None) -> None:
        self._sink, self._hash, self.size = sink, xxhash.xxh3_128(), 0

    def write(self, data: Buffer, /) -> None:
        self._hash.update(data)
        self.size += len(data)
        if self._sink is not None:
            self._sink.write(data)

    @property
    def checksum(self) -> str:
        return f"xxh128:{self._hash.hexdigest()}"


def file_checksum(file: Location, size: int, copy_to: ByteSink | None = None) -> str:
    checksummer = Checksummer(copy_to)
    with file.open(size, read_ahead_to=size) as stream:
        shutil.copyfileobj(stream, checksummer, _BLOCK_BYTES)
    return checksummer.checksum
