"""Everything about a conversion that is settled before work starts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rlds_dataset_mod.engine.plan import Task, make_tasks
from rlds_dataset_mod.engine.receipt import Receipt, total_tallies
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.source import Shard, Source, Span
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.storage.json_files import digest

Encode = Callable[[Episode], Any]


class Recipe(Protocol):
    def convert(self, task: Task, receipt: Receipt, encode: Encode) -> Iterator[tuple[str, Any]]:
        """Yields the split of each output episode, and what `encode` makes of the episode.

        The recipe calls `encode` itself because that is where damage in a frame shows. It notes in
        `receipt` what it read.
        """


class PackedRecipe(Protocol):
    """A recipe in a form that can be pickled for workers."""

    def open(self) -> Recipe: ...


class Gatherer(Protocol):
    def gather(self, name: str, work: Callable[[Task], bytes], tasks: Sequence[Task]) -> Iterator[bytes]:
        """`work(task)` for each task, in order. The results are kept under `name` for resumed runs."""


@dataclass(frozen=True, kw_only=True)
class Job:
    target: Location
    sink: Sink
    splits: list[str]  # Those that the output should have.
    # Equal for two jobs that give the same episodes from the same source files. Later releases
    # must compute the same value, or they would not resume this one's work: add keys only when set.
    identity: Json
    spans: list[Span]
    recipe: PackedRecipe
    source: Source | None = None
    shards: dict[str, list[Shard]] = field(default_factory=dict)
    mods: list[Json] = field(default_factory=list)  # For the provenance; receipts have a tally for each.
    # From the total of each tally, the lines to print at the end and the warnings to give.
    report: Callable[[list[Counter[str]]], tuple[list[str], list[str]]] = lambda tallies: ([], [])
    # For a job that must look at every episode first: returns this job with the recipe that follows from
    # what it saw, and a hash of that as its `decision`. It is not called for a job that is already done.
    decide: Callable[[Gatherer], Job] | None = None
    decision: str = ""
    # In place of `spans`, for episodes that can be read only once and cannot be counted first: runs its
    # own tasks in this process with the function that it is given, and yields each with its receipt.
    stream: Callable[[Callable[[Task], Receipt]], Iterator[tuple[Task, Receipt]]] | None = None
    # Called with every receipt, in order, just before the dataset is published.
    before_publishing: Callable[[Sequence[Receipt]], None] = lambda receipts: None

    @property
    def digest(self) -> str:
        return digest(self.identity)

    def tasks(self, spans: list[Span] | None = None) -> list[Task]:
        return make_tasks(self.spans if spans is None else spans, self.shards)

    def total_tallies(self, receipts: Sequence[Receipt]) -> list[Counter[str]]:
        return total_tallies(receipts, len(self.mods))
