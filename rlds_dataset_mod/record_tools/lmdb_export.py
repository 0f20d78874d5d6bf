"""Exports records to LMDB under the keys b"0", b"1", ..."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rlds_dataset_mod.console import Console, counted, format_bytes
from rlds_dataset_mod.errors import RldsModError, require_extra
from rlds_dataset_mod.formats.source import Shard
from rlds_dataset_mod.formats.tfds.folder import INFO_FILE, find_dataset
from rlds_dataset_mod.formats.tfds.source import open_folder
from rlds_dataset_mod.record_tools.record_files import record_files
from rlds_dataset_mod.record_tools.staging import local_path, staged
from rlds_dataset_mod.records.example import BYTES_LIST
from rlds_dataset_mod.records.features import NO_KIND, read_features
from rlds_dataset_mod.records.files import NumberedRecord, RecordFile
from rlds_dataset_mod.records.parser import TYPE_NAMES, located, missing_key
from rlds_dataset_mod.records.sharding import ReaderShare

_BATCH_BYTES = 2 << 20
_BATCH_ENTRIES = 20_000
_FIRST_MAP_BYTES = 32 << 20
_LMDB_FILES = {"data.mdb", "lock.mdb"}


@dataclass(frozen=True)
class Input:
    path: str
    read: Callable[[], Iterator[NumberedRecord]]


def file_inputs(paths: Iterable[Path]) -> list[Input]:
    return [Input(file.path, partial(file.read, ReaderShare())) for file in map(RecordFile, paths)]


def find_inputs(names: Sequence[str], split: str | None) -> list[Input]:
    """Each name is a file, a folder of files, or a TFDS dataset."""
    inputs = []
    for name in names:
        if _is_dataset(name):
            inputs += _dataset_inputs(name, split)
        elif split is not None:
            raise RldsModError(f"--split is for TFDS datasets, but {name} has no {INFO_FILE}.")
        else:
            path = local_path(name)
            inputs += file_inputs(record_files(path) if path.is_dir() else [path])
    return inputs


def export(inputs: Sequence[Input], out: Path, key: str | None, console: Console, overwrite: bool) -> None:
    require_extra("lmdb", "lmdb", "Exporting to LMDB")
    if out.exists() and not (out.is_dir() and {path.name for path in out.iterdir()} <= _LMDB_FILES):
        raise RldsModError(f"{out} exists and is not an LMDB folder; choose another place for the output.")
    is_empty_folder = out.is_dir() and not any(out.iterdir())
    with (
        staged([out.resolve()], overwrite or is_empty_folder) as (path,),
        console.progress(len(inputs), "files") as advance,
    ):
        entries = _write(_batches(inputs, key, advance), path, out)
        if not entries:
            raise RldsModError(f"There is nothing to export in {inputs[0].path if inputs else 'the split'}.")
    size = format_bytes((out / "data.mdb").stat().st_size)
    console.say(f"Wrote {counted(entries, 'value')} ({size}) to {out}")


def _is_dataset(name: str) -> bool:
    if "://" in name:
        return True
    path = local_path(name)
    if path.is_dir():
        return any(any(path.glob("*/" * depth + INFO_FILE)) for depth in range(3))
    # A missing "x.gz" is a mistyped file, while "x" and "x:1.0.0" may name a dataset.
    return not path.exists() and not re.search(r"\.[a-zA-Z]", path.name)


def _dataset_inputs(name: str, split: str | None) -> list[Input]:
    source = open_folder(find_dataset(name))
    split = split or (next(iter(source.splits)) if len(source.splits) == 1 else "train")
    files = [file for file in source.choose_splits([split])[split] if file.episodes]
    if missing := [file for file in files if file.size is None]:
        raise RldsModError(source.describe_missing(missing))
    return [Input(str(file.location), partial(_read_shard, file)) for file in files]


def _read_shard(file: Shard) -> Iterator[NumberedRecord]:
    for stored in file.read(0, file.episodes):
        if stored.damage:
            raise stored.damage
        yield str(file.location), stored.index - file.first_index, stored.content


def _values(record: NumberedRecord, key: str) -> list[bytes]:
    try:
        stored = read_features(record[2], (key,)).get(key)
        if stored is None:
            raise missing_key(key, read_features(record[2]))
        kind, value = stored
        if kind not in (BYTES_LIST, NO_KIND):
            raise RldsModError(f"{key!r} is of type {TYPE_NAMES[kind]!r}; --key needs a feature of bytes.")
        if kind == NO_KIND or value == []:  # Passing over it would shift every later key.
            raise RldsModError(f"{key!r} holds no value.")
    except RldsModError as error:
        raise located(error, record) from None
    return value if isinstance(value, list) else [value]


def _write(batches: Iterable[list[bytes]], path: Path, out: Path) -> int:
    import lmdb

    count = 0
    try:
        # Nobody sees the database until it is complete, so it needs no lock, and commits need not wait.
        with (
            lmdb.open(str(path), map_size=_FIRST_MAP_BYTES, lock=False, sync=False) as database,
            _flushing(path / "data.mdb") as flush_soon,
        ):
            for batch in batches:
                entries = [(b"%d" % number, value) for number, value in enumerate(batch, count)]
                while True:
                    try:
                        with database.begin(write=True) as transaction:
                            transaction.cursor().putmulti(entries)
                        break
                    except lmdb.MapFullError:
                        database.set_mapsize(2 * database.info()["map_size"])
                count += len(batch)
                flush_soon()
    except lmdb.Error as error:
        raise RldsModError(f"Cannot write {out}: {error}. Check that its disk has room.") from None
    return count


@contextmanager
def _flushing(path: Path) -> Iterator[Callable[[], None]]:
    """Keeps the disk busy from another thread, so that little is left to wait for at the end."""
    with open(path, "rb") as file, ThreadPoolExecutor(1) as thread:
        flush = thread.submit(os.fsync, file)

        def flush_soon() -> None:
            nonlocal flush
            if flush.done():
                flush.result()
                flush = thread.submit(os.fsync, file)

        yield flush_soon
        flush.result()
        os.fsync(file)


def _batches(
    inputs: Sequence[Input], key: str | None, advance: Callable[[int], object]
) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for source in inputs:
        for record in source.read():
            batch += (record[2],) if key is None else _values(record, key)
            size += len(record[2])
            if size >= _BATCH_BYTES or len(batch) >= _BATCH_ENTRIES:
                yield batch
                batch, size = [], 0
        advance(1)
    yield batch
