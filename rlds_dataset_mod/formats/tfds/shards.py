"""Reads a range of a shard's records, and holds the shard to its listed count."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import xxhash

from rlds_dataset_mod.episodes import cell_map
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.places import Places
from rlds_dataset_mod.formats.source import Shard, StoredEpisode
from rlds_dataset_mod.formats.tfds.episode_ids import StoredIds
from rlds_dataset_mod.formats.tfds.example_store import ExampleStore
from rlds_dataset_mod.formats.tfds.places import RecordPlaces
from rlds_dataset_mod.records.framing import (
    FRAMING_BYTES,
    HEADER,
    RecordReader,
    describe_failed_download,
    is_record_header,
)
from rlds_dataset_mod.storage.threaded_reads import ThreadedReader

# No pointer or error page is larger, and asking an object store for every shard's head takes minutes.
_MAX_FAILED_DOWNLOAD_BYTES = 1 << 20
_LARGE_RECORD_BYTES = 32 << 20


@dataclass(frozen=True)
class TfdsShard(Shard):
    HOLDS_RECORDS = True

    file_format: str = "tfrecord"
    ids: StoredIds | None = field(default=None, compare=False)

    @property
    def has_large_local_records(self) -> bool:
        is_large = (self.size or 0) >= _LARGE_RECORD_BYTES * max(self.episodes, 1)
        return is_large and self.file_format == "tfrecord" and not self.location.is_remote

    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        """Records past the listed count raise RldsModError: skipping them would lose sound episodes."""
        if self.size is None:
            raise RldsModError(f"{self.location} is missing.")
        if self.file_format == "array_record":
            return _read_array_record(self, start, stop)
        return _read_tfrecord(self, self.size, start, stop, contents)

    def read_at(self, number: int, offset: int) -> StoredEpisode:
        if self.size is None or self.file_format == "array_record":
            return super().read_at(number, offset)
        with self.location.open(self.size) as stream:
            reader = RecordReader(stream, str(self.location), size=self.size, offset=offset, number=number)
            return _next_record(reader, self, self.first_index + number, payloads=True)

    def identify(self, stored: StoredEpisode) -> Identity:
        kept = self.ids and self.ids.identity(stored.index - self.first_index, stored.checksum)
        return kept or super().identify(stored)

    def size_at(self, numbers: range) -> float:
        if not self.size or self.file_format != "tfrecord" or self.location.is_remote:
            return super().size_at(numbers)
        start, stop = (_locate(self, number)[0] for number in (numbers.start, numbers.stop))
        return stop - start

    def places(self) -> Places:
        return RecordPlaces(self) if self.file_format == "tfrecord" else Places(self)

    def first_unchecked(self) -> StoredEpisode | None:
        if not self.has_large_local_records:
            return None
        with suppress(OSError), open(self.location.url, "rb") as stream:  # Some FUSE disks cannot map files.
            if is_record_header(header := stream.read(HEADER.size)):
                mapped = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
                return StoredEpisode(
                    self, self.first_index, mapped[HEADER.size :][: HEADER.unpack(header)[0]]
                )
        return None

    def column_store(self, content: bytes) -> ExampleStore:
        return ExampleStore(content)

    def unusable_because(self) -> str | None:
        if self.size is None or not self.episodes or self.size > _MAX_FAILED_DOWNLOAD_BYTES:
            return None
        with self.location.open(self.size) as stream:
            head = stream.read(64)
        cause = None if is_record_header(head) else describe_failed_download(head)
        return cause and f"{self.location} {cause}"


def _read_tfrecord(
    shard: TfdsShard, size: int, start: int, stop: int, payloads: bool
) -> Iterator[StoredEpisode]:
    offset, number = _locate(shard, start)
    # Only remote storage reads ahead, and it must not fetch what belongs to the next task.
    end = _locate(shard, stop)[0] if shard.location.is_remote and stop < shard.episodes else size
    with (
        ThreadedReader(shard.location.url, cell_map.available_threads)
        if shard.has_large_local_records
        else shard.location.open(size, read_ahead_to=end if payloads else 0)
    ) as stream:
        reader = RecordReader(stream, str(shard.location), size=size, offset=offset, number=number)
        for number in range(start, stop):
            yield _next_record(reader, shard, shard.first_index + number, payloads)
        if stop == shard.episodes and reader.offset < size:
            while _pass_record(reader):
                pass
            raise RldsModError(_wrong_count(shard, reader.number))


def _next_record(reader: RecordReader, shard: Shard, index: int, payloads: bool) -> StoredEpisode:
    offset = reader.offset
    try:
        payload = reader.read() if payloads else b"" if reader.skip(read_checksum=True) else None
    except DataError as damage:
        reader.recover()
        return StoredEpisode(shard, index, damage=damage, offset=offset)
    if payload is None:
        return StoredEpisode(
            shard, index, damage=DataError(_wrong_count(shard, reader.number)), offset=offset
        )
    return StoredEpisode(shard, index, payload, reader.offset - offset, reader.checksum, offset=offset)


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


def _read_array_record(shard: Shard, start: int, stop: int) -> Iterator[StoredEpisode]:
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
                yield StoredEpisode(
                    shard, index, damage=DataError(f"{shard.location}: record {number} is corrupt ({error})")
                )
            except DataError as damage:
                yield StoredEpisode(shard, index, damage=damage)
            else:
                yield StoredEpisode(
                    shard, index, payload, len(payload) + FRAMING_BYTES, xxhash.xxh32_intdigest(payload)
                )
    finally:
        with suppress(RuntimeError):  # It repeats the damage that was just reported.
            reader.close()
