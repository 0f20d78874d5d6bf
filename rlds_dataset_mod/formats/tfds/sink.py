"""Writes a TFDS folder. A large part is a shard as it stands, and small ones are joined."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.merged import members_of
from rlds_dataset_mod.formats.provenance import Checksummer, file_checksum
from rlds_dataset_mod.formats.sink import SMALL_PART_BYTES, Assembled, Assembly, Part, PartFiles, Sink
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.tfds.episode_ids import facts_of_part, id_line, write_ids
from rlds_dataset_mod.formats.tfds.example_store import serialize
from rlds_dataset_mod.formats.tfds.features_json import FEATURES_FILE, schema_files
from rlds_dataset_mod.formats.tfds.folder import DEFAULT_CONFIG_FILE, INFO_FILE, default_config
from rlds_dataset_mod.formats.tfds.metadata import (
    DEFAULT_TEMPLATE,
    info_with_splits,
    lasting_info,
    shard_name,
)
from rlds_dataset_mod.formats.tfds.source import TfdsSource
from rlds_dataset_mod.records.framing import FRAMING_BYTES, Buffer, write_record
from rlds_dataset_mod.storage import PARALLEL_REQUESTS, Location
from rlds_dataset_mod.storage.json_files import dump_json

_JOINED_SHARD_BYTES = 32 << 20
# Joining remote parts sends them over the network again, so it is done only when there are many small ones.
_SMALL_REMOTE_PART_BYTES = 1 << 20
_MAX_SMALL_REMOTE_SHARDS = 128


class _Record(NamedTuple):
    pieces: list[Buffer]
    identity: Identity


@dataclass
class TfdsSink(Sink):
    MARKER = INFO_FILE
    METADATA_FILES = (FEATURES_FILE,)

    name: DatasetName
    info: Json  # dataset_info.json without its splits.
    schema: Schema
    side_files: Sequence[Location] = ()
    is_default_config: bool = False
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def for_rewrite(cls, name: DatasetName, source: Source, schema: Schema) -> TfdsSink:
        side_files = source.side_files()
        sink = cls(
            name,
            lasting_info(source.info, schema),
            schema,
            [source.folder / file for file, is_copied in side_files.items() if is_copied],
            name.config is not None and default_config(source.folder.parent.parent) == name.config,
        )
        if left := [file for file, is_copied in side_files.items() if not is_copied]:
            sink.warnings.append(f"these files and folders beside the data are not copied: {listed(left)}.")
        for member in members_of(source):
            if member.source is not source and (files := member.source.side_files()):
                sink.warnings.append(
                    f"{member.label}: a merge does not copy the files beside the data: {listed(files)}."
                )
        if source.info.get("disableShuffling") and schema.is_rlds:
            sink.notes.append(
                "The output keeps the order, but not the flag disableShuffling, which dlimp cannot read."
            )
        as_bytes = [
            key
            for key, leaf in schema.leaves.items()
            if leaf.per_step and (leaf.dtype, leaf.encoding) == ("float64", "bytes")
        ]
        if as_bytes and not isinstance(source, TfdsSource):
            sink.warnings.append(
                f"float64 is stored as raw bytes, which keeps every digit: {listed(as_bytes, 6)}. TFDS "
                "decodes those, but the loader of Octo and OpenVLA (dlimp) does not: for it, add the mod "
                "cast_features('*', 'float32')."
            )
        return sink

    def location(self, target_dir: Location) -> Location:
        return self.name.under(target_dir)

    def encode(self, episode: Episode) -> _Record:
        return _Record(serialize(episode), episode.identity)

    def encoded_size(self, encoded: _Record) -> int:
        return sum(map(len, encoded.pieces)) + FRAMING_BYTES

    @contextmanager
    def open_parts(self, files: PartFiles) -> Iterator[Callable[[_Record], None]]:
        lines: list[str] = []
        with files.create() as (part, file):
            yield lambda record: lines.append(id_line(record.identity, write_record(file, record.pieces)))
            part.episodes, part.facts = len(lines), facts_of_part(lines)

    def check_ready(self) -> None:
        for file in self.side_files:
            size = _size(file)
            with file.open(size) as stream:
                stream.read(min(size, 1))

    def assemble(
        self, parts: Mapping[str, Sequence[Part]], assembly: Assembly, target: Location
    ) -> Assembled:
        for file in self.side_files:
            size = _size(file)
            with (
                file.open(size, read_ahead_to=size) as stream,
                (assembly.folder / file.name).create() as copy,
            ):
                shutil.copyfileobj(stream, copy)
        shards = self._write_shards(parts, assembly)
        for name, content in schema_files(self.schema).items():
            (assembly.folder / name).write_bytes(content)
        self._set_default_config(target)
        lengths = {split: [shard["episodes"] for shard in found.values()] for split, found in shards.items()}
        payload_bytes = {
            split: sum(shard["bytes"] - FRAMING_BYTES * shard["episodes"] for shard in found.values())
            for split, found in shards.items()
        }
        return Assembled(
            files={name: shard for found in shards.values() for name, shard in found.items()},
            episodes={split: sum(counts) for split, counts in lengths.items()},
            marker=dump_json(info_with_splits(self.info, lengths, payload_bytes)),
        )

    def _write_shards(
        self, parts: Mapping[str, Sequence[Part]], assembly: Assembly
    ) -> dict[str, dict[str, Json]]:
        """Each shard's provenance entry, by split and file name. A split without episodes has none."""
        is_remote = assembly.folder.is_remote
        groups: dict[str, list[Part]] = {}
        for split, in_split in parts.items():
            joined = _group_parts(in_split, is_remote)
            for index, group in enumerate(joined):
                name = shard_name(DEFAULT_TEMPLATE, self.info["name"], split, "tfrecord", index, len(joined))
                groups[name] = group
        pool = ThreadPoolExecutor(PARALLEL_REQUESTS if is_remote else 4)
        try:
            entries = pool.map(partial(_write_shard, assembly), groups.values(), groups)
            ids = write_ids(assembly.folder, groups)
            shards: dict[str, dict[str, Json]] = {}
            for (name, group), entry in zip(groups.items(), entries, strict=True):
                shards.setdefault(group[0].split, {})[name] = entry | {"ids": ids[name]}
            return shards
        finally:
            pool.shutdown(cancel_futures=True)

    def _set_default_config(self, target: Location) -> None:
        """Without this file, TFDS does not find a dataset that has configs by its bare name."""
        dataset_folder = target.parent.parent
        if self.name.config is not None and (self.is_default_config or not default_config(dataset_folder)):
            (dataset_folder / DEFAULT_CONFIG_FILE).write_bytes(
                dump_json({"default_config_name": self.name.config})
            )


def _size(file: Location) -> int:
    entry = file.stat()
    if entry is None:
        raise RldsModError(f"{file} is missing.")
    return entry.size


def _group_parts(parts: Sequence[Part], is_remote: bool) -> list[list[Part]]:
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


def _write_shard(assembly: Assembly, parts: Sequence[Part], name: str) -> Json:
    """Returns the shard's entry in the provenance file."""
    if len(parts) == 1:
        assembly.place(parts[0], name)
        checksum = parts[0].checksum
    else:
        with (assembly.folder / name).create() as file:
            joined = Checksummer(file)
            for part in parts:
                location = assembly.location_of(part)
                if file_checksum(location, part.size, copy_to=joined) != part.checksum:
                    location.remove()
                    raise RldsModError(
                        f"{location} changed after it was written; the disk may be failing. "
                        "Run the same command to write it again."
                    )
        checksum = joined.checksum
    return {
        "episodes": sum(part.episodes for part in parts),
        "bytes": sum(part.size for part in parts),
        "checksum": checksum,
    }
