"""Everything about a conversion that is settled before work starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.datasets.folder import DatasetName
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.schema import Schema
from rlds_dataset_mod.datasets.shards import Shard
from rlds_dataset_mod.datasets.source import Source
from rlds_dataset_mod.mods.contract import Tally
from rlds_dataset_mod.pipeline.plan import Span, Task, make_tasks
from rlds_dataset_mod.storage import Location

if TYPE_CHECKING:
    from rlds_dataset_mod.pipeline.shipping import Parcel
    from rlds_dataset_mod.pipeline.task import Recipe


@dataclass(frozen=True)
class Job:
    name: DatasetName
    target_dir: Location
    info: Json  # dataset_info.json without its splits.
    schema: Schema
    splits: list[str]  # Those that the output should have.
    # Equal for two jobs that give the same episodes from the same source files. Later releases
    # must compute the same value, or they would not resume this one's work: add keys only when set.
    identity: Json
    spans: list[Span]
    recipe: Parcel[Recipe]
    source: Source | None = None
    shards: dict[str, list[Shard]] = field(default_factory=dict)
    mods: list[Json] = field(default_factory=list)
    report: Callable[[list[Tally]], list[str]] | None = None

    @property
    def target(self) -> Location:
        return self.name.under(self.target_dir)

    def tasks(self, spans: list[Span] | None = None) -> list[Task]:
        return make_tasks(self.spans if spans is None else spans, self.shards)


_MEANINGS = {"code": "code (a hash)", "metadata": "metadata (a hash)", "inputs": "input file (a hash)"}


def describe_differences(saved: Json, current: Json) -> str:
    return "\n".join(f"  {line}" for line in _differences("", saved, current))


def _differences(where: str, saved: Any, current: Any) -> Iterator[str]:
    if saved == current:
        return
    if where == "mods" and (
        names := [[mod["name"] for mod in mods] for mods in (saved or [], current or [])]
    ):
        if names[0] != names[1]:
            yield from _differences("the mods", *map(",".join, names))
        else:
            for old, new in zip(saved, current, strict=True):
                yield from _differences(old["name"], old, new)
    elif isinstance(saved, dict) and isinstance(current, dict):
        for key in sorted(saved.keys() | current.keys()):
            yield from _differences(
                f"{where} {_MEANINGS.get(key, key)}".strip(), saved.get(key), current.get(key)
            )
    else:
        was, now = ("not set" if value is None else str(value)[:200] for value in (saved, current))
        yield f"{where}: was {was}, now {now}"
