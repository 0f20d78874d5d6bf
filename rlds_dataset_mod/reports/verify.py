"""Finds every fault of a dataset: files, counts, CRCs, checksums and, when asked, values."""

from __future__ import annotations

import itertools
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.target import damaged_files
from rlds_dataset_mod.engine.workers import run_tasks
from rlds_dataset_mod.episodes.conformity import schema_faults
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, Checksummer
from rlds_dataset_mod.formats.registry import open_source, refuse_unused_flags
from rlds_dataset_mod.formats.source import Shard, Source
from rlds_dataset_mod.records.framing import write_record
from rlds_dataset_mod.reports.value_faults import WrongSizes, value_faults
from rlds_dataset_mod.storage import Location, PathLike


@dataclass(frozen=True)
class Verification:
    folder: Location
    shards: int
    episodes: int
    has_crcs: bool
    has_checksums: bool
    faults: list[str]


class _Piece(NamedTuple):
    """Records start..stop of a shard. A piece with a `checksum` to meet is the whole shard."""

    shard: Shard
    start: int
    stop: int
    checksum: str | None

    def __str__(self) -> str:
        return str(self.shard.location)


@dataclass
class _Findings:
    faults: list[str] = field(default_factory=list)
    wrong_sizes: WrongSizes = field(default_factory=WrongSizes)


def verify_dataset(
    dataset: PathLike, data_dir: PathLike | None, deep: bool, options: Options, console: Console
) -> Verification:
    """Raises only if the file that says what there is to check, such as dataset_info.json, cannot be read."""
    faults: list[str] = []
    source = open_source(dataset, data_dir, options, faults.append)
    refuse_unused_flags(source, options)
    shards = [shard for shards in source.splits.values() for shard in shards]
    if missing := [shard for shard in shards if shard.size is None or None in shard.files().values()]:
        faults.append(source.describe_missing(missing))
    recorded = source.provenance["shards"] if source.provenance else {}
    holds_records = all(shard.HOLDS_RECORDS for shard in shards)
    faults += source.disagreements()
    if source.provenance and not holds_records:
        changed = damaged_files(source.folder, source.provenance, (), reads_all=True)
        faults += (f"{source.folder / name}: it is not the file that was written" for name in changed)
    _warn_of_limits(source, deep, console)

    n_workers = options.n_workers or usable_cores()
    # Only decoding is slow enough for a shard to be worth sharing out.
    cuts = -(-n_workers // len(shards)) if deep and shards else 1
    pieces = [
        piece
        for shard in shards
        if shard.size is not None
        for piece in _pieces(shard, cuts, _entry(recorded, shard).get("checksum"))
    ]
    check = partial(_check, source.schema if source.schema.leaves else None, deep)
    findings = {}

    with (
        console.progress(sum(piece.stop - piece.start for piece in pieces), "episodes") as advance,
        closing(run_tasks(check, pieces, max(min(n_workers, len(pieces)), 1))) as results,
    ):
        for position, found in results:
            findings[position] = found
            advance(pieces[position].stop - pieces[position].start)
    wrong_sizes = WrongSizes()
    for _, found in sorted(findings.items()):
        faults += found.faults
        wrong_sizes.update(found.wrong_sizes)
    return Verification(
        source.folder,
        shards=len(shards),
        episodes=sum(shard.episodes for shard in shards),
        has_crcs=holds_records,
        has_checksums=bool(recorded),
        faults=list(dict.fromkeys([*faults, *wrong_sizes.describe()])),
    )


def _entry(recorded: Json, shard: Shard) -> Json:
    entry = recorded.get(shard.location.name) if shard.HOLDS_RECORDS else None
    return entry if isinstance(entry, dict) else {}


def _warn_of_limits(source: Source, deep: bool, console: Console) -> None:
    for split, shards in source.splits.items():
        if not any(shard.episodes for shard in shards):
            console.warn(f"split {split} has no episodes, and TFDS cannot read an empty split.")
    for leaf in source.schema.leaves.values():
        if deep and leaf.kind == "opaque":
            console.warn(f"{leaf.key} is a {leaf.describe()}, whose values are not checked.")


def _pieces(shard: Shard, cuts: int, checksum: object) -> list[_Piece]:
    if isinstance(checksum, str):
        return [_Piece(shard, 0, shard.episodes, checksum)]
    cuts = max(min(cuts, shard.episodes), 1)
    bounds = [shard.episodes * cut // cuts for cut in range(cuts + 1)]
    return [_Piece(shard, start, stop, None) for start, stop in itertools.pairwise(bounds)]


def _check(schema: Schema | None, deep: bool, piece: _Piece) -> _Findings:
    findings = _Findings()
    try:
        if cause := piece.shard.unusable_because():
            findings.faults.append(cause)
        else:
            _check_records(schema, deep, piece, findings)
    except RldsModError as error:
        findings.faults.append(str(error))
    except OSError as error:
        findings.faults.append(f"{piece.shard.location}: {error.strerror or error}")
    return findings


def _check_records(schema: Schema | None, deep: bool, piece: _Piece, findings: _Findings) -> None:
    shard, checksummer, last_damage = piece.shard, Checksummer(), None
    for stored in shard.read(piece.start, piece.stop):
        if stored.damage:
            if str(stored.damage) == last_damage:  # The file has ended; every later record says the same.
                return
            last_damage = str(stored.damage)
            findings.faults.append(last_damage)
            continue
        if piece.checksum:
            # Sound records, framed again, are the file's very bytes: no second read is needed.
            write_record(checksummer, [stored.content])
        # Without --deep, one episode of each piece shows whether the schema is that of the records.
        if schema and (deep or stored.index == shard.first_index + piece.start):
            episode = stored.open(schema)
            findings.faults += (f"{stored.where}: {fault}" for fault in schema_faults(episode))
            if deep:
                findings.faults += value_faults(episode, stored.where, findings.wrong_sizes)
    if piece.checksum and not last_damage and checksummer.checksum != piece.checksum:
        findings.faults.append(
            f"{shard.location}: its records are sound, but its checksum is {checksummer.checksum} where "
            f"{PROVENANCE_FILE} has {piece.checksum} (it is not the file that was written)"
        )
