"""Runs a scan's tasks."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable
from contextlib import closing

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.execute import execute
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import make_tasks, plan_spans
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.selection import select_episodes
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts, EpisodeMeasurer


def require_episodes(source: Source) -> None:
    if not source.schema.is_rlds:
        raise RldsModError(f"{source.folder} has no `steps`. Its keys are: {listed(source.schema.leaves)}.")


def scan_batches(
    source: Source, measurer: EpisodeMeasurer, options: Options, console: Console
) -> Generator[list[EpisodeFacts], None, None]:
    """The facts of each task, as it finishes. Missing shards are left out with a warning."""
    selection = select_episodes(source, console, options.splits, allow_missing_shards=True)
    tasks = make_tasks(plan_spans(selection.extents), selection.shards)
    with closing(execute(measurer, tasks, options, console)) as results:
        for _, batch in results:
            for facts in batch:  # Many episodes share a few instructions.
                facts.instruction = facts.instruction and sys.intern(facts.instruction)
            yield batch


def in_dataset_order(source: Source, episodes: Iterable[EpisodeFacts]) -> list[EpisodeFacts]:
    """`train` comes first, so that what another split repeats is a duplicate there."""
    ranks = {split: (split != "train", rank) for rank, split in enumerate(source.splits)}
    return sorted(episodes, key=lambda facts: (ranks[facts.split], facts.index))
