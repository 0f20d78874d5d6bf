"""One look at every episode, which keeps a few dozen bytes of each."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.episodes.digest import first_value_digest, grouping_leaf
from rlds_dataset_mod.errors import DataError, ModError
from rlds_dataset_mod.formats.source import StoredEpisode, read_span
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.first_pass import Facts, PassState
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.holdout import TRAIN
from rlds_dataset_mod.pipeline.recipe import DAMAGE_ADVICE, ModRecipe

_ROW = np.dtype([("index", "<i8"), ("offset", "<u8"), ("checksum", "<u8"), ("is_damaged", "?")])


class Seen(NamedTuple):
    """What a pass found in a task or in a split."""

    rows: np.ndarray  # One for each episode.
    facts: list[Facts]  # Those of each mod that looks, and then those of --val_by.

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        for array in (self.rows, *(array for facts in self.facts for array in facts)):
            np.save(buffer, array)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Seen:
        buffer, facts = io.BytesIO(data), []
        rows = np.load(buffer)
        while buffer.tell() < len(data):
            facts.append(Facts(np.load(buffer), np.load(buffer)))
        return cls(rows, facts)


def joined_values(blocks: Iterable[np.ndarray], name: str) -> np.ndarray:
    """Blocks of facts, with a row for each episode, as one array."""
    filled = [block for block in blocks if len(block)]
    kinds = {(block.shape[1:], block.dtype.kind if block.dtype.kind in "SUV" else "") for block in filled}
    if len(kinds) > 1:
        raise ModError(f"mod {name}: look() must return a fact of one shape and kind for every episode.")
    return np.concatenate(filled) if filled else np.empty(0)


@dataclass(frozen=True)
class FirstPass:
    recipe: ModRecipe
    looking: Sequence[tuple[str, PassState]]  # The mods that look in this pass, by name.
    group_key: str | None  # That of --val_by.

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.looking] + ["--val_by"] * bool(self.group_key)

    def look(self, task: Task) -> Seen:
        """For a shuffle alone, only the records' headers are read."""
        rows = np.zeros(task.episodes, _ROW)
        found: list[dict[int, np.ndarray]] = [{} for _ in self.names]
        needs_contents = bool(self.looking or (self.group_key and task.span.split == TRAIN))
        chain = self.recipe.chain
        with chain.state_restored() if chain.is_sequential else nullcontext():
            for stored in read_span(task.shards, task.span, needs_contents):
                with stored.located(DAMAGE_ADVICE):
                    is_damaged = needs_contents and not self._add_facts(stored, found)
                position = stored.index - task.span.start
                rows[position] = stored.index, stored.offset, stored.checksum, is_damaged
                del stored  # Or it would stay in memory while the next is read.
                episode_done()
        facts = [
            Facts(np.array(list(of_mod), np.int64), joined_values((f[None] for f in of_mod.values()), name))
            for name, of_mod in zip(self.names, found, strict=True)
        ]
        return Seen(rows, facts)

    def _add_facts(self, stored: StoredEpisode, found: list[dict[int, np.ndarray]]) -> bool:
        """False if the episode is skipped as damaged."""
        try:
            facts = self._facts(stored)
        except DataError:
            if not self.recipe.skips_damage:
                raise
            return False
        for of_mod, seen in zip(found, facts, strict=True):
            if len(seen) > 1:
                raise ModError(
                    "a mod makes several episodes of this one, and they cannot be chosen apart. "
                    "Write them first, and choose among them in a second run."
                )
            if seen:
                of_mod[stored.index] = seen[0]
        return True

    def _facts(self, stored: StoredEpisode) -> list[list[np.ndarray]]:
        for _, state in self.looking:
            state.seen.clear()
        results = self.recipe.apply(stored)
        facts = [state.seen for _, state in self.looking]
        if key := self.group_key:
            if results and not self.recipe.chain.output.find(key):
                results = [self.recipe.open(stored)]
            digests = {first_value_digest(episode, grouping_leaf(episode.schema, key)) for episode in results}
            facts.append(list(map(np.array, digests)))
        return facts


def check_group_key(chain: Chain, key: str) -> None:
    """The key is looked up in what the mods give, or in the source if they drop it."""
    grouping_leaf(chain.input if chain.input.find(key) and not chain.output.find(key) else chain.output, key)


def look_at_task(first_pass: Shippable[FirstPass], task: Task) -> bytes:
    return first_pass.open().look(task).to_bytes()
