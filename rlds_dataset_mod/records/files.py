"""A TFRecord file on a local disk, compressed or not, with or without an index."""

from __future__ import annotations

import os
import random
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, islice, repeat

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.records.compression import decompressed, is_compressed
from rlds_dataset_mod.records.framing import HEADER, RecordReader
from rlds_dataset_mod.records.index import REINDEX, read_index
from rlds_dataset_mod.records.sharding import MIN_RUNS, ReaderShare, cut

PathLike = str | os.PathLike[str]
NumberedRecord = tuple[str, int, bytes]  # The file's name, the record's number, and its payload.

_BUFFER_BYTES = 1 << 14
# Shuffled reading jumps between runs of records; runs of this size keep a spinning disk busy.
_RUN_BYTES = 1 << 20


class RecordFile:
    """Holds no open file, so it can be sent to other processes."""

    def __init__(self, path: PathLike, index_path: PathLike | None = None) -> None:
        self.path = os.path.expanduser(path)
        if stat.S_ISFIFO(os.stat(self.path).st_mode):
            raise RldsModError(f"{self.path} is a pipe; save its data to a file first.")
        with open(self.path, "rb") as file:
            self.is_compressed = is_compressed(file.read(HEADER.size))
            self.size = os.fstat(file.fileno()).st_size
        self.index_path = os.path.expanduser(index_path) if index_path else None
        self.bounds = read_index(self.index_path) if self.index_path else None
        self.count = None if self.bounds is None else len(self.bounds) - 1
        if self.bounds is not None and not self.is_compressed and self.bounds[-1] != self.size:
            raise self._wrong_index(f"it covers {self.bounds[-1]:,} bytes and the file has {self.size:,}")

    def count_records(self) -> int:
        if self.count is None:
            self.count = sum(1 for _ in self.record_ends())
        return self.count

    def record_ends(self) -> Iterator[int]:
        with self._open() as reader:
            while self._skip(reader):
                yield reader.offset

    def read(self, share: ReaderShare, shuffler: random.Random | None = None) -> Iterator[NumberedRecord]:
        """The share's records. Where an index allows it, `shuffler` picks the order of runs of them."""
        if self.bounds is None or self.is_compressed:
            return self._read_in_turn(share)
        span = share.span(len(self.bounds) - 1)
        if shuffler is None:
            return self._read_runs([span])
        runs = cut(span, min(_RUN_BYTES * len(self.bounds) // max(self.size, 1), len(span) // MIN_RUNS))
        shuffler.shuffle(runs)
        return self._read_runs(runs)

    def _read_runs(self, runs: list[range]) -> Iterator[NumberedRecord]:
        assert self.bounds is not None
        with self._open() as reader:
            for run in filter(None, runs):
                reader.offset, reader.number = int(self.bounds[run.start]), run.start
                reader.stream.seek(reader.offset)
                try:
                    yield from zip(repeat(self.path), run, reader)
                except DataError as error:
                    if reader.number == run.start > 0:
                        raise DataError(f"{error}; or {self.index_path} is another file's index") from None
                    raise
                if (reader.number, reader.offset) != (run.stop, self.bounds[run.stop]):
                    raise self._wrong_index(f"they disagree on where record {run.stop - 1} ends")

    def _read_in_turn(self, share: ReaderShare) -> Iterator[NumberedRecord]:
        with self._open() as reader:
            if share.stride == 1 or self.is_compressed:
                yield from islice(zip(repeat(self.path), count(), reader), share.first, None, share.stride)
            else:
                others = share.first
                while all(reader.skip() for _ in range(others)) and (payload := reader.read()) is not None:
                    yield self.path, reader.number - 1, payload
                    others = share.stride - 1
            if self.bounds is not None and reader.number != self.count:
                raise self._wrong_index(f"it lists {self.count:,} records and the file has {reader.number:,}")

    @contextmanager
    def _open(self) -> Iterator[RecordReader]:
        with open(self.path, "rb", buffering=_BUFFER_BYTES) as file:
            if self.is_compressed:
                yield RecordReader(decompressed(file, self.path), self.path)
            else:
                yield RecordReader(file, self.path, size=os.fstat(file.fileno()).st_size)

    def _skip(self, reader: RecordReader) -> bool:
        return reader.read() is not None if self.is_compressed else reader.skip()

    def _wrong_index(self, cause: str) -> DataError:
        return DataError(f"{self.index_path} does not match {self.path}: {cause}. {REINDEX}")
