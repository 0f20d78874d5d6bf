"""The work of a task: read episodes, run the mods, and deal with damage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt, stored_tallies
from rlds_dataset_mod.episodes.conformity import schema_faults
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.source import StoredEpisode
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES, Tally
from rlds_dataset_mod.pipeline.holdout import Holdout
from rlds_dataset_mod.pipeline.shuffle import ShuffledSplit
from rlds_dataset_mod.pipeline.split_stream import SplitStream

T = TypeVar("T")
_Encode = Callable[[Episode], T]

DAMAGE_ADVICE = "\nMend or replace the input and run again, or add --on_error=skip to skip damaged episodes."


@dataclass(frozen=True)
class ModRecipe:
    chain: Chain
    holdout: Holdout
    skips_damage: bool
    # The splits and indexes at which a first pass found damage, perhaps in a column that is only copied now.
    known_damage: frozenset[tuple[str, int]] = frozenset()

    shuffled: Mapping[str, ShuffledSplit] = field(default_factory=dict)
    decision: str = ""  # A hash of what the first pass settled.

    def open(self, stored: StoredEpisode) -> Episode:
        """The episode before the mods."""
        return stored.open(self.chain.for_episode(stored.shard.split, stored.index).input)

    def apply(self, stored: StoredEpisode) -> list[Episode]:
        """What the mods make of one episode. Edits to single frames are still pending."""
        return list(self.chain.run(self.open(stored), self.chain.new_tallies()))

    def convert(self, task: Task, receipt: Receipt, encode: _Encode[T]) -> Iterator[tuple[str, T]]:
        receipt.decision = self.decision
        if not self.chain.is_sequential:
            shuffled = self.shuffled.get(task.span.split)
            to_read = shuffled.task_for(task) if shuffled else task
            yield from self._one_by_one(to_read, receipt, encode, is_checked=not task.checks_first_output)
            if shuffled:
                receipt.source_content = shuffled.source_content(task)
            return
        # The task is a whole split, and must not depend on which splits this process has seen before.
        with self.chain.state_restored():
            if any(stage.sees_whole_split for stage in self.chain.stages):
                stream = SplitStream(self.chain, task, receipt, self.skips_damage, DAMAGE_ADVICE)
                yield from stream.run(lambda episode: (self.holdout.split_of(episode), encode(episode)))
            else:
                yield from self._one_by_one(task, receipt, encode)

    def _one_by_one(
        self, task: Task, receipt: Receipt, encode: _Encode[T], is_checked: bool = False
    ) -> Iterator[tuple[str, T]]:
        totals = self.chain.new_tallies()
        for stored in task.read():
            receipt.note_read(stored)
            with stored.located(DAMAGE_ADVICE):
                try:
                    outputs = self._convert_one(stored, receipt, totals, encode, must_check=not is_checked)
                    is_checked = is_checked or bool(outputs)
                except DataError as error:
                    if not self.skips_damage:
                        raise
                    receipt.note_skipped(stored, error)
                    outputs = []
            del stored
            while outputs:
                yield outputs.pop(0)
        receipt.tallies = stored_tallies(totals)

    def _convert_one(
        self,
        stored: StoredEpisode,
        receipt: Receipt,
        totals: list[Tally],
        encode: _Encode[T],
        must_check: bool,
    ) -> list[tuple[str, T]]:
        if (stored.shard.split, stored.index) in self.known_damage:
            _checked(self.open(stored))
        # Counted apart, so that an episode that turns out to be damaged leaves no trace in the totals.
        tallies = self.chain.new_tallies()
        results = self.chain.run(self.open(stored), tallies)
        outputs = [(self.holdout.split_of(e), encode(_checked(e) if must_check else e)) for e in results]
        for number, (total, tally) in enumerate(zip(totals, tallies, strict=True)):
            if tally:
                for name, count in tally.items():  # A third of the time of `update`.
                    total[name] += count
                if tally[DROPPED_EPISODES]:
                    receipt.note_dropped(stored, number)
        return outputs


def _checked(episode: Episode) -> Episode:
    """Columns that no mod reads pass through unparsed, so each task holds one episode to the schema."""
    for fault in schema_faults(episode):
        raise DataError(f"{fault}. If the dataset declares that key wrongly, drop it with drop_features")
    return episode
