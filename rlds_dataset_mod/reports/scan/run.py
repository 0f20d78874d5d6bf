"""Runs a scan's tasks."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, nullcontext
from functools import partial

from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.episodes.identity import numbered_ids
from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.identities import read_identities, splits_in_order
from rlds_dataset_mod.formats.source import Source, StoredEpisode
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.pipeline.recipe import ModRecipe
from rlds_dataset_mod.reports.scan.findings import Finding
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts, EpisodeMeasurer


def scan_batches(pipeline: Pipeline, measurer: EpisodeMeasurer) -> Generator[list[EpisodeFacts], None, None]:
    """The facts of each task, as it finishes. An episode that the mods drop has none."""
    for stage in pipeline.chain.stages:
        if stage.sees_whole_split:
            raise RldsModError(
                f"A scan cannot tell which episodes {stage.name} gives, because it gets the whole split. "
                "Write the dataset with `rlds-mod modify`, and scan that."
            )
    work = partial(_measure_task, pipeline.packed(), measurer)
    with closing(execute(work, pipeline.tasks(), pipeline.options, pipeline.console)) as results:
        for _, batch in results:
            for facts in batch:  # Many episodes share a few instructions.
                facts.instruction = facts.instruction and sys.intern(facts.instruction)
            yield batch


def _measure_task(packed: Shippable[ModRecipe], measurer: EpisodeMeasurer, task: Task) -> list[EpisodeFacts]:
    recipe = packed.open()
    with recipe.chain.state_restored() if recipe.chain.is_sequential else nullcontext():
        return [facts for stored in task.read() if (facts := measure_stored(recipe, measurer, stored))]


def measure_stored(
    recipe: ModRecipe, measurer: EpisodeMeasurer, stored: StoredEpisode
) -> EpisodeFacts | None:
    facts = EpisodeFacts(stored.shard.split, stored.index, stored.size or None)
    with stored.located():
        try:
            if not stored.damage:
                facts.id, facts.origin = stored.shard.identify(stored)
            episodes = recipe.apply(stored)
            if len(episodes) > 1:
                raise RldsModError(
                    f"The mods make several episodes of {facts}, and a scan has one row for it. "
                    "Write the dataset with `rlds-mod modify`, and scan that."
                )
            if not episodes:
                return None
            measurer.measure(episodes[0], facts)
        except DataError as error:
            facts.findings.append(Finding("damaged", stored.cause(error)))
    return facts


def in_dataset_order(source: Source, episodes: Iterable[EpisodeFacts]) -> list[EpisodeFacts]:
    ranks = {split: rank for rank, split in enumerate(splits_in_order(source))}
    return sorted(episodes, key=lambda facts: (ranks[facts.split], facts.index))


def number_copies(pipeline: Pipeline, episodes: Sequence[EpisodeFacts]) -> None:
    """Where a recording is there more than once, its rows get the ids that `select_episodes` tells apart."""
    ids = [facts.id for facts in episodes]
    if numbered_ids(ids) != ids:  # Copies that were not scanned count too.
        identities = read_identities(pipeline.source)
        for facts in episodes:
            facts.id = identities[facts.split, facts.index].id
