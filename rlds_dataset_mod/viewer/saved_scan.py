"""Holds the table of an earlier scan against the dataset, which may have been written again since."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.formats.source import Span
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts, EpisodeMeasurer
from rlds_dataset_mod.reports.scan.run import measure_stored
from rlds_dataset_mod.reports.scan.table import Place, moved_to_their_ids
from rlds_dataset_mod.viewer.identities import LiveIdentities

SAMPLE_EPISODES, _SAMPLE_BYTES = 100, 256 << 20


class FittedScan(NamedTuple):
    rows: list[EpisodeFacts]
    sample: list[EpisodeFacts]  # Measured now, which also gives the histograms.


def fit_saved_scan(
    saved: Sequence[EpisodeFacts],
    pipeline: Pipeline,
    identities: LiveIdentities,
    measurer: EpisodeMeasurer,
    stopping: threading.Event,
) -> FittedScan | None:
    """None, after a warning, if the table is not of these episodes."""
    warn, has_ids = pipeline.console.warn, any(facts.id for facts in saved)
    rows = saved
    if has_ids:
        rows = moved_to_their_ids(saved, identities.wait())
        if not rows:
            warn("the dataset has none of the table's ids, so it is scanned again.")
            return None
        if absent := sum(bool(facts.id) for facts in saved) - len(rows):
            warn(f"the dataset does not hold the episodes of {counted(absent, 'row')} of the table.")
    spans = [extent.span for extent in pipeline.selection.extents]
    shown = {(split, index) for split, start, stop in spans for index in range(start, stop)}
    by_place = {place: facts for facts in rows if (place := (facts.split, facts.index)) in shown}
    if has_ids:
        # A damaged record has no id, so its row counts only if the damage is still there.
        for place in (
            shown & {(facts.split, facts.index) for facts in saved if not facts.id}
        ) - by_place.keys():
            if not (now := _measure(pipeline, measurer, place)).id:
                by_place[place] = dataclasses.replace(now, instruction="")
    sample, budget = [], _SAMPLE_BYTES
    for place in islice(_places_to_check(pipeline, by_place), SAMPLE_EPISODES):
        sample.append(now := _measure(pipeline, measurer, place))
        if difference := _difference(by_place[place], now):
            warn(f"the table does not fit the dataset, which is scanned again: {now} {difference}.")
            return None
        budget -= now.size or 0
        if budget < 0 or stopping.is_set():
            break
    if not has_ids:
        warn(
            f"the table has no ids, so its rows go by position. The {counted(len(sample), 'episode')} "
            "checked agree with it, but scan again if the dataset was written since."
        )
    return FittedScan(list(by_place.values()), sample)


def _places_to_check(pipeline: Pipeline, rows: Mapping[Place, EpisodeFacts]) -> Iterator[Place]:
    """From all over the dataset, and each only once."""
    shards = chain.from_iterable(pipeline.selection.shards.values())
    for shard, number in scattered([(shard, shard.episodes) for shard in shards]):
        if (place := (shard.split, shard.first_index + number)) in rows:
            yield place


def _measure(pipeline: Pipeline, measurer: EpisodeMeasurer, place: Place) -> EpisodeFacts:
    split, index = place
    (stored,) = pipeline.source.read(Span(split, index, index + 1))
    facts = measure_stored(pipeline.recipe, measurer, stored)
    assert facts is not None  # No mod drops it.
    return facts


def _difference(row: EpisodeFacts, now: EpisodeFacts) -> str | None:
    if now.id and row.size is None and any(finding.name == "damaged" for finding in row.findings):
        return "can be read, where the table has it as damaged"
    pairs: dict[str, tuple[object, object]] = {"steps": (row.steps, now.steps), "bytes": (row.size, now.size)}
    if not row.id:
        pairs["instruction"] = (row.instruction or None, now.instruction)
    for column, (saved, found) in pairs.items():
        if None not in (saved, found) and saved != found:
            return f"has {found!r} for `{column}`, where the table has {saved!r}"
    return None
