"""A scan that runs behind the page, and what the page has not yet seen of it."""

from __future__ import annotations

import dataclasses
import threading
from contextlib import closing
from typing import NamedTuple

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.vectors import dimensions, width
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.scan.compare import Comparison, compare_facts
from rlds_dataset_mod.reports.scan.findings import Finding
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts, EpisodeMeasurer
from rlds_dataset_mod.reports.scan.roles import Roles, short_key
from rlds_dataset_mod.reports.scan.run import in_dataset_order, scan_batches
from rlds_dataset_mod.reports.scan.table import Place
from rlds_dataset_mod.viewer.identities import LiveIdentities
from rlds_dataset_mod.viewer.saved_scan import SAMPLE_EPISODES, fit_saved_scan

_ROWS_IN_A_REPLY = 20_000
_SAMPLED_STEPS = 200_000
_BINS, _SHARE_BEYOND_THE_ENDS = 41, 0.005
# Comparing takes time in proportion to the rows, so it is done again only when they have grown by this much.
_GROWTH_BETWEEN_COMPARISONS = 1.2


class Scanned(NamedTuple):
    episodes: int  # How many have been checked.
    findings: dict[Place, list[Finding]]
    unreadable: set[Place]  # Damaged so that not even their ids could be read.


def without_mods(pipeline: Pipeline) -> Pipeline:
    chain = Chain([], pipeline.chain.input, pipeline.console)
    recipe = dataclasses.replace(pipeline.recipe, chain=chain)
    return dataclasses.replace(pipeline, chosen=(), plugins=(), recipe=recipe)


class LiveScan:
    def __init__(
        self,
        pipeline: Pipeline,
        roles: Roles,
        identities: LiveIdentities,
        *,
        deep: bool = False,
        keeps_common: bool = False,
        saved: list[EpisodeFacts] | None = None,
    ) -> None:
        """`saved` holds the rows of an earlier scan's table, which stands in for a new one if it fits."""
        self._roles, self._identities, self._saved = roles, identities, saved
        self._deep, self._keeps_common = deep, keeps_common
        # It shares the list of warnings, so that the page shows those of the opening too.
        self._console = dataclasses.replace(pipeline.console, quiet=True)
        self._pipeline = dataclasses.replace(pipeline, console=self._console)
        # Requests read these while the thread adds rows or replaces the others whole, so no lock is needed.
        self._rows: list[EpisodeFacts] = []
        self._scanned = Scanned(0, {}, set())
        self._summary: Json = {"version": 0}
        self._is_done, self._error = False, ""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Ends the scan when its next task does."""
        self._stopping.set()

    def so_far(self) -> Scanned:
        return self._scanned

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
            if self._saved is None or not self._show_saved(self._saved):
                self._scan()
        except Exception as error:  # Whatever it is, the page must say that the scan is incomplete.
            self._error = str(error) or type(error).__name__
            self._console.warn(f"the scan stopped: {self._error}")
            if not isinstance(error, RldsModError | OSError):
                raise
        finally:
            self._is_done = True

    def _scan(self) -> None:
        compared, measurer = 0, self._measurer(self._pipeline.selection.episodes)
        try:
            with closing(scan_batches(self._pipeline, measurer)) as batches:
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
        ordered = in_dataset_order(self._pipeline.source, self._rows)
        self._publish(compare_facts(ordered, self._roles, self._keeps_common), ordered)
        return len(ordered)

    def _show_saved(self, saved: list[EpisodeFacts]) -> bool:
        measurer = self._measurer(SAMPLE_EPISODES)
        fitted = fit_saved_scan(saved, self._pipeline, self._identities, measurer, self._stopping)
        if fitted:
            self._rows = fitted.rows
            findings = {(facts.split, facts.index): facts.findings for facts in fitted.rows if facts.findings}
            self._publish(Comparison(findings, []), fitted.sample)
        return bool(fitted)

    def _measurer(self, episodes: int) -> EpisodeMeasurer:
        return EpisodeMeasurer(self._roles, self._deep, max(_SAMPLED_STEPS // episodes, 1))

    def _publish(self, comparison: Comparison, measured: list[EpisodeFacts]) -> None:
        # In a table without ids, every row lacks one.
        has_ids = any(facts.id for facts in self._rows)
        unreadable = {(facts.split, facts.index) for facts in self._rows if has_ids and not facts.id}
        self._scanned = Scanned(len(self._rows), comparison.findings, unreadable)
        self._summary = {
            "version": self._summary["version"] + 1,
            "checked": len(self._rows),  # Later rows have no findings yet.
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
        name = short_key(leaf) + f"[{leaf.names[position] if leaf.names else position}]" * (width(leaf) > 1)
        histograms.append(
            {
                "name": name,
                "low": _as_float32(low),
                "high": _as_float32(high),
                "counts": list(map(int, counts)),
            }
        )
    return histograms


def _as_float32(value: float) -> float:
    """Without the digits that widening a float32 adds."""
    return float(str(np.float32(value)))
