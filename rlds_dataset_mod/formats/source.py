"""What every command sees of a dataset, whatever its format."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

from rlds_dataset_mod.console import counted, format_bytes
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.identity import Identity, new_id
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.store import ColumnStore
from rlds_dataset_mod.errors import DataError, ModError, RldsModError, listed, suggestion
from rlds_dataset_mod.formats.places import Places
from rlds_dataset_mod.storage import Location

VERSION = re.compile(r"\d+\.\d+\.\d+")


def default_data_dir() -> str:
    return os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"


class Span(NamedTuple):
    """Episodes start..stop of a split."""

    split: str
    start: int
    stop: int


class Extent(NamedTuple):
    """Episodes that lie together, such as those of one shard."""

    span: Span
    size: float
    is_remote: bool = False


@dataclass(frozen=True)
class DatasetName:
    """The folders that lead from a data_dir to a dataset."""

    name: str
    config: str | None
    version: str

    def under(self, data_dir: Location) -> Location:
        return data_dir / "/".join(part for part in (self.name, self.config, self.version) if part)

    def __str__(self) -> str:
        return f"{self.name}{f'/{self.config}' if self.config else ''}:{self.version}"


@dataclass(frozen=True)
class Shard(ABC):
    """Consecutive episodes of one split that are stored together. Small, since tasks carry it to workers."""

    # Whether the file is just its episodes' contents as records with CRCs, so that reading them checks it.
    HOLDS_RECORDS: ClassVar[bool] = False

    location: Location
    split: str
    episodes: int
    first_index: int  # Of its first episode, in the split.
    size: int | None  # None if the file is missing.
    stamp: str  # Changes when the stored bytes do. Empty if the storage cannot tell.

    @abstractmethod
    def read(self, start: int, stop: int, contents: bool = True) -> Iterator[StoredEpisode]:
        """One StoredEpisode for each position start..stop in this shard, damaged or not.

        Without `contents`, only their checksums and what `identify` uses are needed.
        """

    @abstractmethod
    def column_store(self, content: Any) -> ColumnStore:
        """A new store over the `content` of one of this shard's episodes."""

    def identify(self, stored: StoredEpisode) -> Identity:
        """The same with and without the episode's contents, wherever the dataset lies or is merged."""
        number = stored.index - self.first_index
        return Identity(new_id(stored.size, stored.checksum, number), f"{self.location.name}#{number}")

    def read_at(self, number: int, offset: int) -> StoredEpisode:
        """One episode, given the `offset` that an earlier read found, without passing those before it."""
        (stored,) = self.read(number, number + 1)
        return stored

    def numbers_in(self, span: Span) -> range:
        """The positions in this shard of the episodes of `span`, which belongs to its split."""
        return range(max(span.start - self.first_index, 0), min(span.stop - self.first_index, self.episodes))

    def size_of(self, episodes: int) -> float:
        """The bytes that so many of its episodes take on average."""
        return (self.size or 0) * episodes / self.episodes

    def size_at(self, numbers: range) -> float:
        """The bytes that these of its episodes take, as nearly as can be told without reading them."""
        return self.size_of(len(numbers))

    def places(self) -> Places:
        """How to read single frames of its episodes."""
        return Places(self)

    def first_unchecked(self) -> StoredEpisode | None:
        """Its first episode, if that is large and parts of it can be read alone. Damage goes unnoticed."""
        return None

    def files(self) -> Mapping[Location, int | None]:
        """The files that reading needs, with their sizes."""
        return {self.location: self.size}

    def unusable_because(self) -> str | None:
        """A message if the file is not data at all, such as what a failed download leaves."""
        return None

    def where(self, index: int) -> str:
        return f"split {self.split}, shard {self.location}, episode {index}"


class StoredEpisode(NamedTuple):
    """An episode that has been found but not yet parsed."""

    shard: Shard
    index: int  # type: ignore[assignment]  # In the split.
    content: Any = None  # Only its shard knows what this is.
    size: int = 0
    checksum: int = 0  # Changes when the episode does.
    damage: DataError | None = None
    offset: int = 0  # Where it starts in its shard, for `Shard.read_at`.

    def open(self, schema: Schema) -> Episode:
        """A new Episode at each call. Raises the damage, if there is any."""
        if self.damage:
            raise self.damage
        shard = self.shard
        return Episode(
            schema, shard.column_store(self.content), shard.split, self.index, partial(shard.identify, self)
        )

    @property
    def where(self) -> str:
        return self.shard.where(self.index)

    def cause(self, error: DataError) -> str:
        return str(error).removeprefix(f"{self.shard.location}: ")

    @contextmanager
    def located(self, advice: str = "") -> Iterator[None]:
        """Adds this episode's place to the errors of the block, and `advice` to those about damage."""
        try:
            yield
        except DataError as error:
            raise DataError(f"Damaged input in {self.where}: {self.cause(error)}.{advice}") from None
        except ModError as error:
            raise ModError(f"In {self.where}: {error}") from error.__cause__


def read_span(shards: Sequence[Shard], span: Span, contents: bool = True) -> Iterator[StoredEpisode]:
    """The episodes of `span` that lie in `shards`, which belong to its split."""
    for shard in shards:
        numbers = shard.numbers_in(span)
        if numbers or (numbers.start == numbers.stop and not shard.episodes):
            yield from shard.read(numbers.start, numbers.stop, contents)


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """A dataset as its metadata describes it. Opening one reads no episode unless the format requires it."""

    # False where the metadata is written apart from the images, and may give them another size.
    DECLARES_TRUE_SIZES: ClassVar[bool] = True
    READ_FLAGS: ClassVar[Sequence[str]] = ()  # The fields of FormatOptions that its reader uses.

    folder: Location
    name: DatasetName
    schema: Schema
    splits: dict[str, list[Shard]]
    info: Json  # The name, version, description and the like, under the keys of TFDS's dataset_info.json.
    provenance: Json | None = None
    written_as: str | None = None  # What --to=same stands for, if the format can be written.
    notes: list[str] = field(default_factory=list)  # How stored keys map to features, and what was guessed.
    warnings: list[str] = field(default_factory=list)  # What cannot be carried over.

    @abstractmethod
    def identity(self) -> Json:
        """Equal for two copies of the same metadata, wherever they lie. Later releases must keep it."""

    def as_in_earlier_release(self) -> Source:
        """The source that continues a job which an earlier release began, if that read in another way."""
        return self

    def without_missing_features(self) -> tuple[Source, list[str]]:
        """For a job that drops them: a source that does without some features' files, and their keys."""
        return self, []

    def read(self, span: Span) -> Iterator[StoredEpisode]:
        return read_span(self.splits[span.split], span)

    def count(self, split: str) -> int:
        return sum(shard.episodes for shard in self.splits[split])

    def folders(self) -> list[Location]:
        """Those that must never be written to."""
        return [self.folder]

    def describe(self) -> Json:
        """What the provenance of a dataset made from this one says of it."""
        return {"name": str(self.name), "path": str(self.folder)}

    def headline(self, episodes: int, size: float) -> str:
        """What a run says it will read, given the episodes and bytes that were chosen."""
        return f"{self.folder} ({counted(episodes, 'episode')}, {format_bytes(size)})"

    def side_files(self) -> dict[str, bool]:
        """The other files and folders in `folder`, such as LICENSE, and whether each is worth copying."""
        return {}

    def choose_splits(self, names: Iterable[str] | None) -> dict[str, list[Shard]]:
        names = list(names or self.splits)
        for name in names:
            if name not in self.splits:
                raise RldsModError(
                    f"{self.folder} has no split {name!r}.{suggestion(name, self.splits)} "
                    f"Its splits are: {listed(self.splits)}."
                )
        return {name: shards for name, shards in self.splits.items() if name in names}

    def disagreements(self) -> Iterable[str]:
        """Where its metadata and its provenance list different files."""
        return ()

    def describe_missing(self, missing: list[Shard]) -> str:
        return f"{self.folder} lacks these files:\n  " + listed((s.location for s in missing), 100, "\n  ")
