"""What a finished task leaves: the one mechanism behind resume, progress, job arrays and the summary."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field

import xxhash

from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.shards import Record
from rlds_dataset_mod.pipeline.plan import Task


@dataclass
class Part:
    """A file of whole records, which becomes a shard or a piece of one."""

    split: str
    file: str
    episodes: int = 0
    size: int = 0
    checksum: str = ""
    stamp: str = ""


@dataclass
class Receipt:
    task: int
    split: str
    episodes_in: int
    source_stamp: str
    source_content: int = 0
    bytes_in: int = 0
    parts: list[Part] = field(default_factory=list)
    skipped: list[Json] = field(default_factory=list)
    tallies: list[dict[str, int]] = field(default_factory=list)  # One for each mod.

    @classmethod
    def for_task(cls, task: Task) -> Receipt:
        return cls(task.number, task.span.split, task.episodes, task.source_stamp)

    @classmethod
    def from_json(cls, content: Json) -> Receipt:
        return cls(**{**content, "parts": [Part(**part) for part in content["parts"]]})

    def to_json(self) -> Json:
        return dataclasses.asdict(self)


def record_content(split: str, record: Record) -> int:
    return xxhash.xxh3_64_intdigest(f"{split}:{record.index}:{record.checksum}".encode())


def combine_content(contents: Iterable[int]) -> int:
    """A sum, so that it does not depend on how the records were divided into tasks."""
    return sum(contents) % 2**64


def is_unchanged(content: int, skipped: list[Json], tasks: Iterable[Task]) -> bool:
    """Whether shards with new time stamps were only copied or touched, going by their records' stored CRCs.

    A record that was skipped may have been mended without a change to its stored CRC.
    """
    records = (pair for task in tasks for pair in task.records(payloads=False))
    return not skipped and content == combine_content(
        record_content(shard.split, record) for shard, record in records
    )
