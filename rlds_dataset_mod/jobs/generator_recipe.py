"""Episodes from a user's generator, in place of a source's records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.nested import episode_from_nested, load_all
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.blame import blame
from rlds_dataset_mod.mods.context import slice_start

T = TypeVar("T")


@dataclass(frozen=True)
class GeneratorRecipe:
    generate: Callable[..., Iterable[object]]
    schema: Schema

    def convert(
        self, task: Task, receipt: Receipt, encode: Callable[[Episode], T]
    ) -> Iterator[tuple[str, T]]:
        slice_start.set(task.span.start)
        try:
            with blame(f"generator_fcn(split={str(task)!r})"):
                for nested in self.generate(split=str(task)):
                    if nested is not None:
                        yield task.span.split, encode(load_all(episode_from_nested(self.schema, nested)))
        finally:
            slice_start.set(0)
