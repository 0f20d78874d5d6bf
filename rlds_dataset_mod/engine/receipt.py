"""What a finished task leaves: the one mechanism behind resume, progress, job arrays and the summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import xxhash

from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.formats.source import StoredEpisode, read_span


@dataclass
class Receipt:
    task: int
    split: str
    episodes_in: int
    source_stamp: str
    source_content: int = 0
    job: str = ""  # A hash of the job's identity, since without working locks two jobs may share the folder.
    decision: str = ""  # The `decision` of the job that it was run under.
    bytes_in: int = 0
    parts: list[Part] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    tallies: list[dict[str, int]] = field(default_factory=list)  # One for each mod.
    dropped: dict[str, list[int]] = field(default_factory=dict)  # Episodes' indexes, by the mod's position.

    @classmethod
    def for_task(cls, task: Task) -> Receipt:
        return cls(task.number, task.span.split, task.episodes, task.source_stamp)

    @classmethod
    def from_json(cls, content: Json) -> Receipt:
        return cls(**{**content, "parts": [Part(**part) for part in content["parts"]]})

    def to_json(self) -> Json:
        return {**vars(self), "parts": [vars(part) for part in self.parts]}

    def note_read(self, stored: StoredEpisode) -> None:
        self.bytes_in += stored.size
        self.source_content = (self.source_content + _content(stored)) % 2**64

    def note_skipped(self, stored: StoredEpisode, error: DataError) -> None:
        shard = stored.shard
        self.skipped.append(
            {
                "split": shard.split,
                "shard": shard.location.name,
                "episode": stored.index,
                "error": stored.cause(error),
            }
        )

    def note_dropped(self, stored: StoredEpisode, mod_position: int) -> None:
        self.dropped.setdefault(str(mod_position), []).append(stored.index)


def stored_tallies(totals: Iterable[Counter[str]]) -> list[dict[str, int]]:
    """Counter's own arithmetic would also drop the negative totals."""
    return [{name: count for name, count in total.items() if count} for total in totals]


def total_tallies(receipts: Iterable[Receipt], mods: int) -> list[Counter[str]]:
    totals = [Counter[str]() for _ in range(mods)]
    for receipt in receipts:
        for total, tally in zip(totals, receipt.tallies, strict=True):
            total.update(tally)
    return totals


def _content(stored: StoredEpisode) -> int:
    return xxhash.xxh3_64_intdigest(f"{stored.shard.split}:{stored.index}:{stored.checksum}".encode())


def combine_content(contents: Iterable[int]) -> int:
    """A sum, so that it does not depend on how the records were divided into tasks."""
    return sum(contents) % 2**64


def is_unchanged(content: int, skipped: list[Json], tasks: Iterable[Task]) -> bool:
    """Whether shards with new time stamps were only copied or touched, going by their episodes' checksums.

    An episode that was skipped may have been mended without a change to its stored checksum.
    """
    episodes = (stored for task in tasks for stored in read_span(task.shards, task.span, contents=False))
    return not skipped and content == combine_content(map(_content, episodes))
