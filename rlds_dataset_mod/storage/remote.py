"""Files behind an fsspec URL."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any, BinaryIO, TypeVar, cast

from fsspec import AbstractFileSystem

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import ByteSink
from rlds_dataset_mod.storage.lease import TICKET_SUFFIX, Lease, TicketVersion, heartbeats_paused
from rlds_dataset_mod.storage.location import Entry, Location
from rlds_dataset_mod.storage.read_ahead import ReadAhead
from rlds_dataset_mod.storage.retries import with_retries
from rlds_dataset_mod.storage.stores import Store, connect
from rlds_dataset_mod.storage.upload import Upload

T = TypeVar("T")
Info = dict[str, Any]  # What fsspec says of a file.

# fsspec chains file systems with "::", as in simplecache::s3://bucket/path and zip://path::gs://bucket/a.zip.
_URL = re.compile(r"(?P<wrappers>(\w+::)*)(?P<root>[^/]+://[^/]*?)(?P<path>/.*?|)(?P<container>::.*|)", re.S)
_ALIASES = {"gcs": "gs", "s3a": "s3"}
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")
_STAMP_KEYS = ("ETag", "generation", "etag", "blob_id", *_TIME_KEYS, "Last-Modified", "CRC")
_PARALLEL_DELETES = 16


class RemoteLocation(Location):
    is_remote = True

    @classmethod
    def parse(cls, url: str) -> RemoteLocation:
        parts = _URL.fullmatch(url)
        if not parts or parts["root"] in ("gs://", "gcs://", "s3://", "s3a://"):
            raise RldsModError(f"{url} is not a URL of the form protocol://bucket/path.")
        return cls(url)._at(parts["path"])

    def __truediv__(self, name: str) -> RemoteLocation:
        return self._at(f"{self._parts['path']}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self._parts["root"] + self._parts["path"])

    @property
    def parent(self) -> RemoteLocation:
        return self / ".."

    def canonical(self) -> str:
        protocol, _, rest = (self._parts["root"] + self._parts["path"]).partition("://")
        return f"{self._parts['container']}{_ALIASES.get(protocol, protocol)}://{rest}"

    def stat(self) -> Entry | None:
        try:
            if self._store.is_bucket and not self._parts["path"]:
                # Few who may read a bucket's files may ask about the bucket itself.
                self._request(lambda fs, path: fs.ls(path))
                return Entry(0, "", is_folder=True)
            return _entry(self._info())
        except FileNotFoundError:
            return None

    def listing(self) -> dict[str, Entry]:
        return {name: _entry(info) for name, info in self._infos().items()}

    def files_below(self) -> list[str]:
        start = len(self._path) + 1
        return [key[start:] for key in self._keys() if key[start:]]

    def read_bytes(self) -> bytes:
        return self._request(lambda fs, path: fs.cat_file(path))

    def write_bytes(self, data: bytes, is_durable: bool = True) -> None:
        if self._store.is_bucket:
            self._request(lambda fs, path: fs.pipe_file(path, data))
            return
        self.parent.make_folder()
        temporary = self.parent / f".{self.name}.{os.urandom(6).hex()}.tmp"
        with temporary.create() as file:
            file.write(data)
        self._request(lambda fs, path: fs.mv(temporary._path, path))

    def open(self, size: int, read_ahead_to: int = 0) -> BinaryIO:
        return cast(BinaryIO, ReadAhead(self._read_range, size, read_ahead_to))

    @contextmanager
    def create(self, durable_from: int = 0) -> Iterator[ByteSink]:
        upload = Upload(self._store, self._path, self.url)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abandon()
            raise

    def make_folder(self) -> None:
        if not self._store.is_bucket:  # There, fsspec would create a misspelt bucket.
            self._request(lambda fs, path: fs.makedirs(path, exist_ok=True))

    def clone_to(self, target: Location) -> None:
        assert isinstance(target, RemoteLocation)

        try:
            self._request(lambda fs, path: fs.cp_file(path, target._path))
        except NotImplementedError:  # SFTP and FTP cannot copy on the server.
            size = _entry(self._info()).size
            with self.open(size, read_ahead_to=size) as stream, target.create() as copy:
                shutil.copyfileobj(stream, copy)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if self._store.is_bucket:
                self._remove_objects()
            elif entry := self.stat():
                with heartbeats_paused:
                    self._request(lambda fs, path: fs.rm(path, recursive=entry.is_folder))

    def lock(self, wait: bool) -> AbstractContextManager[None]:
        def versions() -> dict[str, TicketVersion]:
            return {name: TicketVersion(_entry(i).stamp, _written(i)) for name, i in self._infos().items()}

        return Lease(self, versions).held(wait)

    @property
    def _parts(self) -> re.Match[str]:
        return cast(re.Match[str], _URL.fullmatch(self.url))

    def _at(self, path: str) -> RemoteLocation:
        parts, path = self._parts, posixpath.normpath("/" + path.lstrip("/")).rstrip("/")
        return type(self)(parts["wrappers"] + parts["root"] + path + parts["container"])

    @property
    def _store(self) -> Store:
        return connect(self._at("").url)

    @property
    def _path(self) -> str:
        # Despite its name, this is how fsspec has each file system say what it calls a URL.
        return self._store.fs._strip_protocol(self._parts["root"] + self._parts["path"])

    def _request(self, request: Callable[[AbstractFileSystem, str], T]) -> T:
        store, path = self._store, self._path
        if not store.is_bucket:  # Not every client can be told to keep no listings.
            store.fs.invalidate_cache()
        return with_retries(lambda: request(store.fs, path), self.url, store)

    def _info(self) -> Info:
        return self._request(lambda fs, path: fs.info(path))

    def _list(self) -> list[Info]:
        return self._request(lambda fs, path: fs.ls(path, detail=True))

    def _infos(self) -> dict[str, Info]:
        try:
            found = self._list()
        except FileNotFoundError:
            return {}
        own, infos = self._path.strip("/"), {}
        for info in found:
            path = info["name"].strip("/")
            if path == own:  # This is a file, or a console has made an empty object to mark the folder.
                continue
            name = posixpath.basename(path)
            with suppress(FileNotFoundError):
                # A web server's index page gives names alone.
                is_bare = info["type"] != "directory" and info.get("size") is None
                infos[name] = (self / name)._info() if is_bare else info
        return dict(sorted(infos.items()))

    def _read_range(self, start: int, end: int) -> bytes:
        def fetch(fs: AbstractFileSystem, path: str) -> bytes:
            data = fs.cat_file(path, start=start, end=end)
            self._check_length(data, start, end)
            return data

        return self._request(fetch)

    def _check_length(self, data: bytes, start: int, end: int) -> None:
        if len(data) > end - start:
            raise OSError("the server ignores range requests; download the dataset instead")
        if len(data) < end - start:
            # Passed on, a short reply would look like a damaged shard, which can be skipped.
            if (size := self._current_size()) is not None and size < end:
                raise OSError("the file became shorter while it was being read")
            raise ConnectionError(f"received {len(data):,} of {end - start:,} bytes")

    def _current_size(self) -> int | None:
        return self._store.fs.size(self._path)

    def _keys(self) -> list[str]:
        prefix, found = f"{self._path}/", self._request(lambda fs, path: fs.find(path))
        return [key for key in found if f"{key}/".startswith(prefix)]

    def _remove_objects(self) -> None:
        # Not fs.rm, which reads brackets and stars in a name as a pattern.
        keys = self._keys()

        def delete(key: str) -> None:
            with suppress(FileNotFoundError):
                self._request(lambda fs, _: fs.rm_file(key))

        with ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            list(pool.map(delete, [key for key in keys if not key.endswith(TICKET_SUFFIX)]))
            # Locks go last: they keep other runs out of a half-removed folder.
            with heartbeats_paused:
                list(pool.map(delete, [key for key in keys if key.endswith(TICKET_SUFFIX)]))


def _entry(info: Info) -> Entry:
    if info["type"] == "directory":
        return Entry(0, "", is_folder=True)
    return Entry(info.get("size") or 0, str(_first(info, _STAMP_KEYS) or ""))


def _written(info: Info) -> float | None:
    moment = _first(info, _TIME_KEYS)
    return moment if isinstance(moment, int | float) else None


def _first(info: Info, keys: tuple[str, ...]) -> object:
    value = next((info[key] for key in keys if info.get(key)), None)
    return value.timestamp() if isinstance(value, datetime) else value
