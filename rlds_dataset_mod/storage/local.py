"""Files on a disk that this machine mounts."""

from __future__ import annotations

import errno
import fcntl
import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from rlds_dataset_mod.atomic import UNSUPPORTED, hidden_sibling, sync
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import ByteSink
from rlds_dataset_mod.storage.location import Entry, Location, LockHeld

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WRITE_BUFFER_BYTES = 1 << 20
_MAX_LOCK_ATTEMPTS = 1000


class _EagerFile(io.FileIO):
    """From `eager_from` bytes on, has the disk work while the caller computes, so fsync has little to do."""

    def __init__(self, path: str, eager_from: int) -> None:
        super().__init__(path, "wb")
        self._eager_from, self._handed_over = eager_from, 0

    def write(self, data: ReadableBuffer, /) -> int:
        with self._named_in_errors():
            written = super().write(data)
        if sys.platform == "linux" and (size := self.tell()) >= self._eager_from:
            start, self._handed_over = self._handed_over, size
            with suppress(OSError):  # Only a hint: it starts writing these pages, and does not wait.
                os.posix_fadvise(self.fileno(), start, size - start, os.POSIX_FADV_DONTNEED)
        return written

    def sync(self) -> None:
        with self._named_in_errors():
            os.fsync(self.fileno())

    def close(self) -> None:
        with self._named_in_errors():  # A network disk may report only now that it is full.
            super().close()

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = self.name
            raise


class LocalLocation(Location):
    is_remote = False

    def canonical(self) -> str:
        return os.path.realpath(self.url)

    def contains(self, other: Location) -> bool:
        if other.is_remote:
            return False
        # Bind mounts and case-blind disks give one folder names that realpath does not unite.
        path = other.canonical()
        while path != "/":
            with suppress(OSError):
                if os.path.samefile(path, self.url):
                    return True
            path = os.path.dirname(path)
        return super().contains(other)

    def stat(self) -> Entry | None:
        try:
            status = os.stat(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))

    def listing(self) -> dict[str, Entry]:
        try:
            names = sorted(os.listdir(self.url))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        return {name: entry for name in names if (entry := (self / name).stat())}

    def files_below(self) -> list[str]:
        start = len(self.url) + 1
        return [f"{folder}/{name}"[start:] for folder, _, names in os.walk(self.url) for name in names]

    def read_bytes(self) -> bytes:
        with open(self.url, "rb") as file:
            return file.read()

    def write_bytes(self, data: bytes, is_durable: bool = True) -> None:
        self.parent.make_folder()
        temporary = LocalLocation(hidden_sibling(self.url, "tmp"))
        with temporary.create(durable_from=0 if is_durable else len(data) + 1) as file:
            file.write(data)
        os.replace(temporary.url, self.url)

    def open(self, size: int, read_ahead_to: int = 0) -> BinaryIO:
        return open(self.url, "rb")

    def read_range(self, file_size: int, offset: int, size: int) -> bytes:
        # Three system calls, where a file object makes eight, each of which lets go of the GIL.
        descriptor = os.open(self.url, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    @contextmanager
    def create(self, durable_from: int = 0) -> Iterator[ByteSink]:
        try:
            with io.BufferedWriter(raw := _EagerFile(self.url, durable_from), _WRITE_BUFFER_BYTES) as file:
                yield file
                file.flush()
                if file.tell() >= durable_from:
                    raw.sync()
        except BaseException:
            with suppress(OSError):
                os.unlink(self.url)
            raise

    def make_folder(self) -> None:
        try:
            os.makedirs(self.url, exist_ok=True)
        except (FileNotFoundError, FileExistsError):
            folder: Location = self
            while not os.path.lexists(folder.url):
                folder = folder.parent
            if os.path.exists(folder.url):
                raise
            raise RldsModError(
                f"{folder} is a link to {os.readlink(folder.url)}, which does not exist."
            ) from None

    def clone_to(self, target: Location) -> None:
        sync(self.url)
        os.link(self.url, target.url)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.isdir(self.url) and not os.path.islink(self.url):
                shutil.rmtree(self.url)
            else:
                os.unlink(self.url)

    @contextmanager
    def lock(self, wait: bool) -> Iterator[None]:
        for _ in range(_MAX_LOCK_ATTEMPTS):
            try:
                self.parent.make_folder()
                descriptor = os.open(self.url, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:  # The last holder removed the folder just now.
                continue
            try:
                self._flock(descriptor, wait)
                # The last holder may have removed the file; a lock on that one excludes nobody.
                if self._names(descriptor):
                    yield
                    return
            finally:
                os.close(descriptor)
        raise RldsModError(f"Cannot lock {self}: the file cannot be made, or something keeps removing it.")

    def _names(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self.url))
        except OSError:
            return False

    def _flock(self, descriptor: int, wait: bool) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise LockHeld(self.url) from None
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            raise RldsModError(
                f"{self.parent}: this file system has no file locks, which keep two runs apart. "
                "Write to another disk, or mount this one with locks (Lustre: -o flock)."
            ) from None
