"""Streams a new file to a store, sending one block while the next is made."""

from __future__ import annotations

from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from fsspec.spec import AbstractBufferedFile

from rlds_dataset_mod.records.framing import Buffer
from rlds_dataset_mod.storage.background import in_background
from rlds_dataset_mod.storage.retries import NOT_ABOUT_STORAGE, explain, with_retries
from rlds_dataset_mod.storage.stores import Store

# A multiple of 256 KiB for GCS. S3 wants at least 5 MiB, and takes 10,000 of them.
BLOCK_BYTES = 16 << 20
_CLEAN_UP_SECONDS = 10.0


class Upload:
    def __init__(self, store: Store, path: str, url: str) -> None:
        self._store, self._path, self._url = store, path, url
        self._block = bytearray()
        self._file: Any = None
        self._sending: Future[None] | None = None

    def write(self, data: Buffer, /) -> None:
        rest = memoryview(data).cast("B")
        while rest:
            if len(self._block) == BLOCK_BYTES:
                self._send_block(is_last=False)
            room = BLOCK_BYTES - len(self._block)
            self._block += rest[:room]
            rest = rest[room:]

    def finish(self) -> None:
        self._send_block(is_last=True).result()

    def abandon(self) -> None:
        """Leaves no file. Waits only briefly, as the cause may be a store that does not answer."""
        if self._sending:
            wait([in_background(self._clean_up, after=self._sending)], _CLEAN_UP_SECONDS)
            self._prevent_publishing()

    def _send_block(self, is_last: bool) -> Future[None]:
        if self._sending:
            self._sending.result()
        send = self._continue if self._sending else self._begin
        self._sending = in_background(partial(send, self._block, is_last))
        self._block = bytearray()
        return self._sending

    def _begin(self, block: bytearray, is_last: bool) -> None:
        def from_the_start() -> None:
            self._discard()
            self._file = self._store.fs.open(self._path, "wb", block_size=BLOCK_BYTES)
            self._put(block, is_last)

        with_retries(from_the_start, self._url, self._store)

    def _continue(self, block: bytearray, is_last: bool) -> None:
        # The earlier blocks are gone, so only the client can retry now; gcsfs and botocore do.
        try:
            with self._store.lock:
                self._put(block, is_last)
        except NOT_ABOUT_STORAGE:
            raise
        except Exception as error:
            raise explain(error, self._url, self._store) from error

    def _put(self, block: bytearray, is_last: bool) -> None:
        try:
            self._file.write(block)
            if is_last:
                self._file.close()
        except BaseException:
            self._prevent_publishing()
            raise

    def _prevent_publishing(self) -> None:
        # Once unreferenced, an open fsspec file would publish what it has so far.
        if isinstance(self._file, AbstractBufferedFile):
            self._file.closed = True

    def _discard(self) -> None:
        self._prevent_publishing()
        with suppress(Exception):
            if isinstance(self._file, AbstractBufferedFile):
                self._file.discard()
            elif self._file is not None:
                self._file.close()

    def _clean_up(self) -> None:
        with self._store.lock:
            self._discard()
            # Some stores show a file from its first byte, and the last request's reply may be what was lost.
            with suppress(Exception):
                self._store.fs.rm_file(self._path)
