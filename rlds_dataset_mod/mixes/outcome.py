"""Where each dataset of a mix stands, and the table that shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rlds_dataset_mod.console import aligned, counted, format_bytes, format_seconds
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.mixes.entry import MixEntry

Status = Literal["to_convert", "to_resume", "converted", "already_done", "waiting", "failed"]


@dataclass(frozen=True)
class Outcome:
    entry: MixEntry
    status: Status
    episodes_in: int | None = None
    bytes_in: int | None = None
    summary: Summary | None = None  # Of a finished dataset.
    note: str = ""
    error: str = ""

    @classmethod
    def of(cls, entry: MixEntry, summary: Summary, note: str = "") -> Outcome:
        if summary.status == "waiting":
            return cls(entry, "waiting", note="for the other jobs")
        status: Status = "converted" if summary.status == "converted" else "already_done"
        skipped = f"{summary.episodes_skipped:,} skipped" if summary.episodes_skipped else ""
        note = ", ".join(filter(None, [note, skipped]))
        return cls(entry, status, summary.episodes_in, summary.bytes_in, summary, note)


def plan_table(outcomes: Sequence[Outcome]) -> str:
    rows = [[*_common_cells(outcome), outcome.entry.shown_mods] for outcome in outcomes]
    to_read = sum(outcome.bytes_in or 0 for outcome in outcomes if not outcome.summary)
    table = aligned([["Dataset", "State", "Episodes", "Size", "Mods"], *rows], "", flush_right=range(2, 4))
    ending = f"; up to {format_bytes(to_read)} to read." if to_read else "."
    return "\n".join([*table, _tally(outcomes) + ending])


def result_table(outcomes: Sequence[Outcome]) -> str:
    rows = [["Dataset", "Result", "Episodes in", "Size in", "Episodes out", "Size out", "Time"]]
    for outcome in outcomes:
        rows.append(_common_cells(outcome))
        if summary := outcome.summary:
            seconds = format_seconds(summary.seconds) if outcome.status == "converted" else ""
            rows[-1] += [f"{summary.episodes_out:,}", format_bytes(summary.bytes_out), seconds]
    return "\n".join([*aligned(rows, "", flush_right=range(2, 7)), f"{_tally(outcomes)}."])


def describe_failures(outcomes: Sequence[Outcome]) -> str:
    """Each cause once, since one missing package or lost network fails every dataset."""
    by_cause: dict[str, list[MixEntry]] = {}
    for outcome in outcomes:
        if outcome.status == "failed":
            by_cause.setdefault(outcome.error, []).append(outcome.entry)
    return "\n".join(
        f"{listed(entries)}: {cause}".replace("\n", "\n  ") for cause, entries in by_cause.items()
    )


def _common_cells(outcome: Outcome) -> list[str]:
    return [
        str(outcome.entry),
        _status_text(outcome.status) + (f" ({outcome.note})" if outcome.note else ""),
        "" if outcome.episodes_in is None else f"{outcome.episodes_in:,}",
        "" if outcome.bytes_in is None else format_bytes(outcome.bytes_in),
    ]


def _tally(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = (f"{count} {_status_text(status)}" for status, count in counts.items())
    return f"{counted(len(outcomes), 'dataset')}: {', '.join(parts)}"


def _status_text(status: Status) -> str:
    return "FAILED" if status == "failed" else status.replace("_", " ")
