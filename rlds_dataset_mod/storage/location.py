"""The interface that each kind of storage offers."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, ClassVar, NamedTuple

from rlds_dataset_mod.records.framing import ByteSink


class Entry(NamedTuple):
    size: int
    stamp: str  # Changes when the file does: a modification time or an ETag.
    is_folder: bool = False


class LockHeld(Exception):
    """A live process holds the lock."""


@dataclass(frozen=True)
class Location(ABC):
    """A file or folder. Failures are OSError or RldsModError, never DataError: they must not be skipped."""

    url: str
    is_remote: ClassVar[bool]

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        return type(self)(posixpath.join(self.url, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def parent(self) -> Location:
        return type(self)(posixpath.dirname(self.url))

    def contains(self, other: Location) -> bool:
        """Whether `other` is this location or lies inside it, however either is spelled."""
        return (other.canonical() + "/").startswith(self.canonical().rstrip("/") + "/")

    @abstractmethod
    def canonical(self) -> str: ...

    @abstractmethod
    def stat(self) -> Entry | None:
        """None if there is nothing here."""

    @abstractmethod
    def listing(self) -> dict[str, Entry]:
        """A folder's entries by name, never cached; empty if there is no such folder."""

    @abstractmethod
    def files_below(self) -> list[str]:
        """The paths, relative to this folder, of the files that `remove` would remove."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def write_bytes(self, data: bytes, is_durable: bool = True) -> None:
        """Replaces the file in one step, making its folder if needed.

        Unless `is_durable`, it does not wait for the disk, and a power cut may leave the file blank.
        """

    @abstractmethod
    def open(self, size: int, read_ahead_to: int = 0) -> BinaryIO:
        """A seekable stream of this file of `size` bytes, whose reads are short only at its end.

        Remote storage fetches in the background up to offset `read_ahead_to`, and past it only what is read.
        """

    def read_range(self, file_size: int, offset: int, size: int) -> bytes:
        """Leaves no file open, since random reads soon reach more files than a process may hold."""
        with self.open(file_size) as stream:
            stream.seek(offset)
            return stream.read(size)

    @abstractmethod
    def create(self, durable_from: int = 0) -> AbstractContextManager[ByteSink]:
        """A new file in an existing folder, durable once the block ends and gone if the block fails.

        A power cut may still damage a file of fewer than `durable_from` bytes.
        """

    @abstractmethod
    def make_folder(self) -> None: ...

    @abstractmethod
    def clone_to(self, target: Location) -> None:
        """Gives `target` this file's bytes, durably. A disk without hard links raises OSError."""

    @abstractmethod
    def remove(self) -> None:
        """Removes a file or a whole folder, if it is there."""

    @abstractmethod
    def lock(self, wait: bool) -> AbstractContextManager[None]:
        """Holds this file as a lock, which the holder's death releases. Raises LockHeld unless `wait`."""
