"""Streams one split through a chain in which some `mod_dataset` looks across episodes.

Such a mod pulls episodes as it pleases: it may stop early, read ahead on TensorFlow's threads, or read the
split more than once. The receipt counts each episode once, whatever it does.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from rlds_dataset_mod.engine.events import episode_done
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt, stored_tallies
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.errors import DataError, ModError, RldsModError
from rlds_dataset_mod.formats.source import read_span
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.contract import DROPPED_EPISODES
from rlds_dataset_mod.mods.stages import SlowStage

T = TypeVar("T")


class SplitStream:
    def __init__(self, chain: Chain, task: Task, receipt: Receipt, skips_damage: bool, advice: str) -> None:
        self._chain, self._task, self._receipt = chain, task, receipt
        self._skips_damage, self._advice = skips_damage, advice
        self._totals = chain.new_tallies()
        # A run of stages is known by its stop. For each: the episodes that have entered it, and left it.
        stops = range(len(chain.stages) + 1)
        self._entered, self._left = [0 for _ in stops], [0 for _ in stops]
        self._locks = [threading.Lock() for _ in stops]
        self._read = 0

    def run(self, finish: Callable[[Episode], T]) -> Iterator[T]:
        """Yields what `finish` makes of each episode that comes out, and completes the receipt."""
        stages, span = self._chain.stages, self._task.span
        yield from self._through(len(stages), finish)
        stops = [position for position, stage in enumerate(stages) if stage.sees_whole_split]
        for stored in read_span(self._task.shards, span._replace(start=span.start + self._read), False):
            self._receipt.note_read(stored)
        # Episodes that nothing asked for were dropped by the first mod that could have asked.
        self._left[stops[0]] += self._task.episodes - self._read
        for position, stop in zip(stops, [*stops[1:], len(stages)], strict=True):
            self._totals[position][DROPPED_EPISODES] = self._left[position] - self._entered[stop]
        self._receipt.tallies = stored_tallies(self._totals)

    def _through(self, stop: int, finish: Callable[[Episode], T]) -> Iterator[T]:
        """Reads the split from its start, through stages[:stop]."""
        stages = self._chain.stages[:stop]
        if self._entered[stop] and any(stage.sequential_because for stage in stages if stage.is_fast):
            raise RldsModError(
                f"mod {self._chain.stages[stop].name} reads its episodes more than once, which a SEQUENTIAL "
                "mod before it cannot repeat. Apply the two in separate runs."
            )
        for position in reversed(range(stop)):
            stage = stages[position]
            if isinstance(stage, SlowStage) and stage.sees_whole_split:
                return self._from_stage(stage, position, stop, finish)
        return self._from_source(stop, finish)

    def _from_source(self, stop: int, finish: Callable[[Episode], T]) -> Iterator[T]:
        for number, stored in enumerate(read_span(self._task.shards, self._task.span)):
            with self._locks[stop], stored.located(self._advice):
                if is_new := self._enter(stop, number):
                    self._read += 1
                    self._receipt.note_read(stored)
                    episode_done()
                schema = self._chain.for_episode(stored.shard.split, stored.index).input
                try:
                    outputs = self._convert(stored.open(schema), 0, stop, finish, is_new)
                except DataError as error:
                    if not self._skips_damage:
                        raise
                    if is_new:
                        self._receipt.note_skipped(stored, error)
                    continue
            yield from outputs

    def _from_stage(
        self, stage: SlowStage, position: int, stop: int, finish: Callable[[Episode], T]
    ) -> Iterator[T]:
        split = self._task.span.split
        may_drop = self._skips_damage or any(
            s.is_filter or not s.is_fast for s in self._chain.stages[:position]
        )
        count = None if may_drop else self._task.episodes
        for episode in stage.run_on_split(lambda feed: self._through(position, feed), split, count):
            where = f"split {split}, episode {episode.index} of those that {stage.name} gives"
            with self._locks[stop]:
                is_new = self._enter(stop, episode.index)
                try:
                    outputs = self._convert(episode, position + 1, stop, finish, is_new)
                except ModError as error:
                    raise ModError(f"In {where}: {error}") from error.__cause__
                except DataError as error:
                    if not self._skips_damage:
                        raise DataError(f"Damaged input in {where}: {error}.{self._advice}") from None
                    skipped = {"split": split, "shard": f"(after {stage.name})", "episode": episode.index}
                    self._receipt.skipped += [skipped | {"error": str(error)}] * is_new
                    continue
            yield from outputs

    def _enter(self, stop: int, number: int) -> bool:
        """Whether this is the first time that an episode of this number enters the run of stages."""
        is_new = number >= self._entered[stop]
        self._entered[stop] += is_new
        return is_new

    def _convert(
        self, episode: Episode, start: int, stop: int, finish: Callable[[Episode], T], is_new: bool
    ) -> list[T]:
        tallies = self._chain.new_tallies()
        outputs = [finish(result) for result in self._chain.run(episode, tallies, start, stop)]
        if is_new:
            self._left[stop] += len(outputs)
            for total, tally in zip(self._totals, tallies, strict=True):
                total.update(tally)
        return outputs
