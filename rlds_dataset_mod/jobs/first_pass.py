"""The look at every episode that comes before a decision. It keeps a few dozen bytes of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.episodes.digest import first_value_digest
from rlds_dataset_mod.errors import DataError, ModError
from rlds_dataset_mod.formats.source import StoredEpisode, read_span
from rlds_dataset_mod.jobs.holdout import TRAIN
from rlds_dataset_mod.jobs.mod_recipe import DAMAGE_ADVICE, ModRecipe
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.deciding import FACT, Decision, grouping_leaf
from rlds_dataset_mod.mods.loading.shipping import Shippable


@dataclass(frozen=True)
class FirstPass:
    recipe: ModRecipe
    decisions: Sequence[Decision]
    group_key: str | None  # That of --val_by. Its fact comes after those of the decisions.

    @property
    def row_type(self) -> np.dtype:
        facts = (len(self.decisions) + bool(self.group_key),)
        return np.dtype(
            [
                ("offset", "<u8"),
                ("checksum", "<u8"),
                ("is_damaged", "?"),
                ("has_fact", "?", facts),
                ("fact", FACT, facts),
            ]
        )

    def rows(self, task: Task) -> np.ndarray:
        """One for each of the task's episodes. For a shuffle alone, only the records' headers are read."""
        rows = np.zeros(task.episodes, self.row_type)
        needs_contents = bool(self.decisions or (self.group_key and task.span.split == TRAIN))
        for stored in read_span(task.shards, task.span, needs_contents):
            row = rows[stored.index - task.span.start]
            row["offset"], row["checksum"] = stored.offset, stored.checksum
            if needs_contents:
                with stored.located(DAMAGE_ADVICE):
                    self._fill(row, stored)
            del stored  # Or it would stay in memory while the next is read.
            episode_done()
        return rows

    def _fill(self, row: np.void, stored: StoredEpisode) -> None:
        try:
            facts = self._facts(stored)
        except DataError:
            if not self.recipe.skips_damage:
                raise
            row["is_damaged"] = True
            return
        for position, found in enumerate(facts):
            if len(found) > 1:
                raise ModError(
                    "a mod makes several episodes of this one, and they cannot be chosen apart. "
                    "Write them first, and choose among them in a second run."
                )
            if found:
                row["has_fact"][position], row["fact"][position] = True, found[0]

    def _facts(self, stored: StoredEpisode) -> list[list[bytes]]:
        for decision in self.decisions:
            decision.seen.clear()
        chain = self.recipe.chain_for(stored.shard)
        results = list(chain.run(stored.open(chain.input), chain.new_tallies()))
        facts = [decision.seen for decision in self.decisions]
        if self.group_key:
            if results and not chain.output.find(self.group_key):
                results = [stored.open(chain.input)]
            leaves = (grouping_leaf(episode.schema, self.group_key) for episode in results)
            facts.append(list(set(map(first_value_digest, results, leaves))))
        return facts


def check_group_key(chain: Chain, key: str) -> None:
    """The key is looked up in what the mods give, or in the source if they drop it."""
    grouping_leaf(chain.input if chain.input.find(key) and not chain.output.find(key) else chain.output, key)


def gather_rows(first_pass: Shippable[FirstPass], task: Task) -> bytes:
    return first_pass.open().rows(task).tobytes()
