"""Reads a range of a shard's records, and holds the shard to its listed count."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.records.framing import RecordReader, describe_impostor, is_record_header
from rlds_dataset_mod.storage import Location

# No pointer or error page is larger, and asking an object store for every shard's head takes minutes.
_MAX_IMPOSTOR_BYTES = 1 << 20


@dataclass(frozen=True)
class Shard:
    location: Location
    split: str
    episodes: int
    first_index: int  # Of its first episode, in the split.
    size: int | None  # None if the file is missing.
    stamp: str
    file_format: str = "tfrecord"

    def where(self, index: int) -> str:
        return f"split {self.split}, shard {self.location}, episode {index}"

    def impostor(self) -> str | None:
        """A message if the file is one of the things that failed downloads leave."""
        if self.size is None or not self.episodes or self.size > _MAX_IMPOSTOR_BYTES:
            return None
        with self.location.open(self.size) as stream:
            head = stream.read(64)
        cause = None if is_record_header(head) else describe_impostor(head)
        return cause and f"{self.location} {cause}"


class Record(NamedTuple):
    index: int  # type: ignore[assignment]  # In the split.
    payload: bytes = b""
    checksum: int = 0
    damage: DataError | None = None

    def sound_payload(self) -> bytes:
        if self.damage:
            raise self.damage
        return self.payload


def read_shard(
    shard: Shard, start: int = 0, stop: int | None = None, payloads: bool = True
) -> Iterator[Record]:
    """One Record for each number in start..stop, damaged or not; without `payloads`, only checksums.

    Records past the listed count raise RldsModError: skipping them would lose sound episodes.
    """
    stop = shard.episodes if stop is None else stop
    if shard.size is None:
        raise RldsModError(f"{shard.location} is missing.")
    if shard.file_format == "array_record":
        yield from _read_array_record(shard, start, stop)
        return
    offset, number = _locate(shard, start)
    # Only remote storage reads ahead, and it must not fetch what belongs to the next task.
    end = _locate(shard, stop)[0] if shard.location.is_remote and stop < shard.episodes else shard.size
    with shard.location.open(shard.size, read_ahead_to=end if payloads else 0) as stream:
        reader = RecordReader(stream, str(shard.location), size=shard.size, offset=offset, number=number)
        for number in range(start, stop):
            yield _next_record(reader, shard, shard.first_index + number, payloads)
        if stop == shard.episodes and reader.offset < shard.size:
            while _pass_record(reader):
                pass
            raise RldsModError(_wrong_count(shard, reader.number))


def _next_record(reader: RecordReader, shard: Shard, index: int, payloads: bool) -> Record:
    try:
        payload = reader.read() if payloads else b"" if reader.skip(read_checksum=True) else None
    except DataError as damage:
        reader.recover()
        return Record(index, damage=damage)
    if payload is None:
        return Record(index, damage=DataError(_wrong_count(shard, reader.number)))
    return Record(index, payload, reader.checksum)


def _wrong_count(shard: Shard, found: int) -> str:
    return (
        f"{shard.location}: expected {shard.episodes} records, as dataset_info.json lists, but found {found}"
    )


def _pass_record(reader: RecordReader) -> bool:
    try:
        return reader.skip()
    except DataError:  # Whoever reads this record reports it.
        reader.recover()
        return True


# Where this process last got to. Its tasks move forwards through a shard, so each header is read once.
_bookmark: dict[Shard, tuple[int, int]] = {}


def _locate(shard: Shard, number: int) -> tuple[int, int]:
    """The offset and number of record `number`, or of the file's end if that comes first."""
    assert shard.size is not None
    offset, reached = _bookmark.get(shard, (0, 0))
    if reached > number:
        offset, reached = 0, 0
    if reached < number:
        with shard.location.open(shard.size) as stream:
            reader = RecordReader(stream, str(shard.location), size=shard.size, offset=offset, number=reached)
            while reader.number < number and _pass_record(reader):
                pass
        offset, reached = reader.offset, reader.number
        _bookmark.clear()
        _bookmark[shard] = (offset, reached)
    return offset, reached


def _read_array_record(shard: Shard, start: int, stop: int) -> Iterator[Record]:
    if shard.location.is_remote:
        raise RldsModError(f"{shard.location}: array_record shards can only be read from a local disk.")
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise RldsModError(f"{shard.location} needs array_record: pip install array_record") from None
    reader = ArrayRecordReader(str(shard.location), "readahead_buffer_size:0,max_parallelism:0")
    try:
        found = reader.num_records() if reader.ok() else None
        if found is not None and found > shard.episodes:
            raise RldsModError(_wrong_count(shard, found))
        for number in range(start, stop):
            index = shard.first_index + number
            try:
                if found is not None and number >= found:
                    raise DataError(_wrong_count(shard, found))
                (payload,) = reader.read([number])
            except (RuntimeError, IndexError) as error:
                yield Record(
                    index, damage=DataError(f"{shard.location}: record {number} is corrupt ({error})")
                )
            except DataError as damage:
                yield Record(index, damage=damage)
            else:
                yield Record(index, payload, xxhash.xxh32_intdigest(payload))
    finally:
        with suppress(RuntimeError):  # It repeats the damage that was just reported.
            reader.close()
