"""A scan that runs behind the page, and what the page has not yet seen of it."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Generator
from contextlib import closing
from itertools import islice

import numpy as np

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.vectors import width
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.scan.compare import Comparison, compare_facts
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts, EpisodeMeasurer
from rlds_dataset_mod.reports.scan.roles import Roles, dimensions, short_key
from rlds_dataset_mod.reports.scan.run import in_dataset_order, measure_stored, scan_batches

_ROWS_IN_A_REPLY = 20_000
_SAMPLED_STEPS = 200_000
_BINS, _SHARE_BEYOND_THE_ENDS = 41, 0.005
# Comparing takes time in proportion to the rows, so it is done again only when they have grown by this much.
_GROWTH_BETWEEN_COMPARISONS = 1.2
# With a saved table, only the histograms need episodes.
_SAMPLE_EPISODES, _SAMPLE_BYTES = 100, 256 << 20


class LiveScan:
    def __init__(
        self,
        pipeline: Pipeline,
        roles: Roles,
        *,
        deep: bool = False,
        keeps_common: bool = False,
        saved: list[EpisodeFacts] | None = None,
    ) -> None:
        """`saved` holds the rows of an earlier scan's table, which then stands in for a new one."""
        source = pipeline.source
        self._source, self._roles, self._keeps_common, self._saved = source, roles, keeps_common, saved
        self._pipeline = dataclasses.replace(pipeline, console=Console(quiet=True))
        self._console = self._pipeline.console
        episodes = _SAMPLE_EPISODES if saved is not None else sum(map(source.count, source.splits))
        self._measurer = EpisodeMeasurer(roles, deep, max(_SAMPLED_STEPS // max(episodes, 1), 1))
        # Requests read these while the thread adds rows or replaces the others whole, so no lock is needed.
        self._rows: list[EpisodeFacts] = list(saved or ())
        self._summary: Json = {"version": 0}
        self._is_done, self._error = False, ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Ends the scan when its next task does."""
        self._stopping.set()

    def news(self, rows_seen: int, version_seen: int) -> Json:
        is_done, summary, count = self._is_done, self._summary, len(self._rows)
        return {
            "rows": [
                [f.split, f.index, f.steps, f.instruction, f.success, f.size, f.idle_share]
                for f in self._rows[rows_seen : min(rows_seen + _ROWS_IN_A_REPLY, count)]
            ],
            "count": count,
            "summary": None if summary["version"] == version_seen else summary,
            "done": is_done,
            "error": self._error,
            "warnings": list(self._console.warnings),
        }

    def _run(self) -> None:
        try:
            if self._saved is None:
                self._scan()
            else:
                self._sample(self._saved)
        except Exception as error:  # Whatever it is, the page must say that the scan is incomplete.
            self._error = str(error) or type(error).__name__
            self._console.warn(f"the scan stopped: {self._error}")
            if not isinstance(error, RldsModError | OSError):
                raise
        finally:
            self._is_done = True

    def _scan(self) -> None:
        compared = 0
        try:
            with closing(scan_batches(self._pipeline, self._measurer)) as batches:
                for batch in batches:
                    if self._stopping.is_set():
                        return
                    self._rows += batch
                    if len(self._rows) > compared * _GROWTH_BETWEEN_COMPARISONS:
                        compared = self._compare()
        finally:
            if compared < len(self._rows):
                self._compare()

    def _compare(self) -> int:
        ordered = in_dataset_order(self._source, self._rows)
        self._publish(compare_facts(ordered, self._roles, self._keeps_common), ordered)
        return len(ordered)

    def _sample(self, saved: list[EpisodeFacts]) -> None:
        comparison = Comparison({(f.split, f.index): f.findings for f in saved if f.findings}, [])
        self._publish(comparison, [])
        steps = {(facts.split, facts.index): facts.steps for facts in saved}
        sample = list(self._measure_some())
        for facts in sample:
            if facts.steps is not None and steps.get((facts.split, facts.index)) not in (None, facts.steps):
                self._console.warn(
                    f"the table is probably not of this dataset: {facts} has {facts.steps} steps, "
                    f"where the table says {steps[facts.split, facts.index]}."
                )
                break
        self._publish(comparison, sample)

    def _measure_some(self) -> Generator[EpisodeFacts, None, None]:
        shards = [s for shards in self._source.splits.values() for s in shards if s.size is not None]
        budget = _SAMPLE_BYTES
        for shard, number in islice(scattered([(s, s.episodes) for s in shards]), _SAMPLE_EPISODES):
            (stored,) = shard.read(number, number + 1)
            if facts := measure_stored(self._pipeline.recipe, self._measurer, stored):
                yield facts
            budget -= stored.size
            if budget < 0 or self._stopping.is_set():
                return

    def _publish(self, comparison: Comparison, measured: list[EpisodeFacts]) -> None:
        self._summary = {
            "version": self._summary["version"] + 1,
            "findings": [[*place, findings] for place, findings in comparison.findings.items()],
            "common": comparison.common,
            "actions": _action_histograms(measured, self._roles),
        }


def _action_histograms(episodes: list[EpisodeFacts], roles: Roles) -> list[Json]:
    samples = [facts.sampled_actions for facts in episodes if facts.sampled_actions is not None]
    if not samples:
        return []
    histograms = []
    for (leaf, position), column in zip(dimensions(roles.actions), np.concatenate(samples).T, strict=True):
        values = column[np.isfinite(column)].astype(np.float64)
        if not values.size:
            continue
        # One wild value would press all the others into a single bar. The end bars take what lies beyond.
        left_out = round(len(values) * _SHARE_BEYOND_THE_ENDS)
        low, high = np.sort(values)[[left_out, -1 - left_out]].tolist()
        low, high = (low, high) if low < high else (float(values.min()), float(values.max()))
        counts = np.histogram(values.clip(low, high), _BINS, (low, high))[0] if low < high else [len(values)]
        name = short_key(leaf) + f"[{position}]" * (width(leaf) > 1)
        histograms.append({"name": name, "low": low, "high": high, "counts": list(map(int, counts))})
    return histograms
