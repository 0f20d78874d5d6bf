"""How a format is written: tasks write parts, and publishing assembles the parts into a dataset."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.provenance import Checksummer
from rlds_dataset_mod.storage import Location

T = TypeVar("T")
R = TypeVar("R")

# Smaller parts are usually joined with others, so syncing them would write the same bytes to the disk twice.
SMALL_PART_BYTES = 4 << 20


@dataclass
class Part:
    """A file that a task wrote. It becomes a file of the dataset, or a piece of one."""

    split: str
    file: str
    episodes: int = 0
    size: int = 0
    checksum: str = ""
    stamp: str = ""
    facts: Json = field(default_factory=dict)  # What the sink needs to know of it when it assembles.


@dataclass
class PartFiles:
    """Creates the parts of one task for one split."""

    folder: Location
    task: int
    split: str
    finished: list[Part] = field(default_factory=list)

    @contextmanager
    def create(self) -> Iterator[tuple[Part, Checksummer]]:
        """The caller writes the bytes in order, and sets the part's `episodes` and `facts`."""
        # A name of its own, so that an earlier attempt that is still alive cannot write to it.
        part = Part(self.split, f"{self.task}-{os.urandom(6).hex()}.part")
        location = self.folder / part.file
        with location.create(durable_from=SMALL_PART_BYTES) as file:
            written = Checksummer(file)
            yield part, written
        entry = location.stat()
        if entry is None or entry.size != written.size:
            raise RldsModError(f"{location} is not the {written.size:,} bytes just written.")
        part.size, part.checksum, part.stamp = written.size, written.checksum, entry.stamp
        self.finished.append(part)


class Touched(NamedTuple):
    """What the mods may do to the episodes, as far as planning can tell. The cells of each tell the rest."""

    source_keys: Mapping[str, str] = {}  # For each output key that the source has, its key there.
    edited: Mapping[str, str] = {}  # The first mod that may edit each output key's pictures.
    step_filters: Sequence[str] = ()  # The mods that may drop steps.


class Assembly(Protocol):
    """The folder that will become the dataset, and the finished parts."""

    @property
    def folder(self) -> Location: ...

    def location_of(self, part: Part) -> Location: ...

    def place(self, part: Part, name: str) -> None:
        """Makes `part` the file `name` of the dataset, without copying it where the storage allows."""

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. Several items go to worker processes, so all must pickle."""


class Assembled(NamedTuple):
    files: dict[str, Json]  # The "bytes" and "checksum" of each data file by its path, and its "episodes".
    episodes: dict[str, int]  # In each split.
    marker: bytes  # The content of the sink's marker file, which the engine writes last.
    notes: Sequence[str] = ()  # What to tell the user at the end.


class Sink(ABC):
    """Made when a job is planned, and pickled for each worker."""

    # The file whose presence makes a folder a dataset of this format, and the others that it cannot lack.
    MARKER: ClassVar[str]
    METADATA_FILES: ClassVar[Sequence[str]] = ()

    schema: Schema  # Of the episodes that it is given.
    notes: Sequence[str] = ()  # How features map to stored keys, and what was guessed.
    warnings: Sequence[str] = ()  # What the format cannot hold.

    @abstractmethod
    def location(self, target_dir: Location) -> Location: ...

    def identity(self) -> Json:
        """The settings that decide what it writes."""
        return {}

    def as_in_earlier_release(self) -> Sink | None:
        """The sink that continues a job which an earlier release began, if that wrote in another way."""
        return None

    @abstractmethod
    def encode(self, episode: Episode) -> Any:
        """Does all that can meet damage, pending edits included, so that a damaged episode writes nothing.

        The result must pickle.
        """

    @abstractmethod
    def encoded_size(self, encoded: Any) -> int:
        """About how many bytes it adds to the dataset."""

    @abstractmethod
    def open_parts(self, files: PartFiles) -> AbstractContextManager[Callable[[Any], None]]:
        """Yields a function that takes encoded episodes in order."""

    def check_ready(self) -> None:
        """Raises before any work if `assemble` is bound to fail."""
        return

    @abstractmethod
    def assemble(
        self, parts: Mapping[str, Sequence[Part]], assembly: Assembly, target: Location
    ) -> Assembled:
        """Writes every file but the marker and the provenance. `parts` are in task order, by split."""
