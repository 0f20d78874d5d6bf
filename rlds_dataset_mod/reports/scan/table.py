"""A scan as a table with a row for each episode."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.identity import UNKNOWN, Identity
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.reports.scan.compare import Comparison
from rlds_dataset_mod.reports.scan.findings import Finding, parse_findings, spell_findings
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables import read_table, write_table

COLUMNS = ("split", "episode", "steps", "instruction", "success", "bytes", "idle_share", "findings")
IDENTITY_COLUMNS = ("id", "origin")  # Tables of release 0.2.0 lack them.
_TWIN = re.compile(r"it equals (.*) episode (\d+)")

Place = tuple[str, int]  # A split, and an index in it.


def write_scan(file: Location, episodes: Iterable[EpisodeFacts], comparison: Comparison) -> None:
    rows = (
        (
            *(facts.split, facts.index, facts.steps, facts.instruction, facts.success, facts.size),
            *(facts.idle_share, spell_findings(comparison.of(facts)), facts.id, facts.origin),
        )
        for facts in episodes
    )
    write_table(file, (*COLUMNS, *IDENTITY_COLUMNS), rows)


def read_scan(file: Location, source: Source, console: Console) -> list[EpisodeFacts]:
    """The rows of a table that `write_scan` wrote, which may since have been sorted or cut down."""
    table = read_table(file)
    for warning in table.warnings:
        console.warn(warning)
    rows = table.columns(*COLUMNS, *IDENTITY_COLUMNS) or table.columns(*COLUMNS)
    if rows is None:
        raise RldsModError(f"{file} is not the table of a scan, which has the columns {listed(COLUMNS)}.")
    episodes = {}
    for row in rows:
        try:
            episodes[row.where] = _parse_row([cell or "" for cell in row.cells])
        except (ValueError, OverflowError) as error:
            raise RldsModError(f"{file}: {row.where} is not as a scan writes it ({error}).") from None
    if not any(facts.id for facts in episodes.values()):
        counts = {split: source.count(split) for split in source.splits}
        for where, facts in episodes.items():
            if not 0 <= facts.index < counts.get(facts.split, 0):
                raise RldsModError(f"{file}: {where} names {facts}, which {source.folder} does not have.")
    return list(episodes.values())


def moved_to_their_ids(
    rows: Sequence[EpisodeFacts], identities: Mapping[Place, Identity]
) -> list[EpisodeFacts]:
    """The rows whose recordings the dataset holds, at the places that those have now."""
    # An only copy is the first.
    places = {identity.id.removesuffix(".1"): place for place, identity in identities.items() if identity.id}

    def place_now(facts: EpisodeFacts) -> Place | None:
        # A scan of part of the dataset may have met only a later copy, and so not have numbered it.
        if facts.id and identities.get(place := (facts.split, facts.index), UNKNOWN).id.startswith(
            f"{facts.id}."
        ):
            return place
        return places.get(facts.id.removesuffix(".1"))

    moves = {(facts.split, facts.index): place_now(facts) for facts in rows if facts.id}
    is_in_place = all(old == new for old, new in moves.items())

    def with_twin_moved(finding: Finding) -> Finding | None:
        if is_in_place or not (match := finding.name == "duplicate" and _TWIN.fullmatch(finding.detail)):
            return finding
        if (twin := (match[1], int(match[2]))) not in moves:
            return finding._replace(detail="it equalled another episode when it was scanned")
        # With its twin gone it is the only copy, which dropping the duplicates must not lose.
        return (place := moves[twin]) and finding._replace(detail=f"it equals {EpisodeFacts(*place)}")

    return [
        dataclasses.replace(
            facts,
            split=place[0],
            index=place[1],
            findings=[*filter(None, map(with_twin_moved, facts.findings))],
        )
        for facts in rows
        if (place := place_now(facts))
    ]


def _parse_row(cells: Sequence[str]) -> EpisodeFacts:
    split, episode, steps, instruction, success, size, idle_share, findings, *identity = cells
    return EpisodeFacts(
        split,
        int(_number(episode)),
        size=int(_number(size)) if size else None,
        steps=int(_number(steps)) if steps else None,
        instruction=instruction,
        success=success.lower() in ("true", "1", "1.0") if success else None,
        idle_share=_number(idle_share) if idle_share else None,
        findings=parse_findings(findings),
        id=identity[0].strip().lower() if identity else "",
        origin=identity[1] if identity else "",
    )


def _number(cell: str) -> float:
    """Spreadsheets and pandas may write 7 as 7.0, and 0.5 as 0,5."""
    if not math.isfinite(number := float(cell.replace(",", "."))):
        raise ValueError(f"{cell!r} is not a number")
    return number
