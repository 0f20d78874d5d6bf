"""Finds the row of meta/rlds that was written for each episode, whatever other tools have done since."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.lerobot import layout
from rlds_dataset_mod.formats.lerobot.layout import DeclaredFeature
from rlds_dataset_mod.formats.lerobot.metadata import EpisodeEntry, Metadata, SideRow
from rlds_dataset_mod.formats.lerobot.rlds_files import (
    EXTRAS_INDEX,
    EXTRAS_LENGTH,
    EXTRAS_PATH,
    RLDS_FOLDER,
    SIDE_CHECK,
    Origin,
    checked_keys,
    episode_check,
)
from rlds_dataset_mod.formats.lerobot.stored_file import StoredFile
from rlds_dataset_mod.formats.lerobot.table_reading import EpisodeTable, column_names, read_table, read_values
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE, file_checksum

# Beyond this, only the files' sizes are compared on opening. Each episode is still checked when it is read.
_MAX_BYTES_TO_COMPARE = 256 << 20


@dataclasses.dataclass(frozen=True)
class SideRowFinder:
    metadata: Metadata
    features: Sequence[DeclaredFeature]
    origin: Origin | None
    provenance: Json | None
    warn: Callable[[str], None]

    def with_rows(self, entries: list[EpisodeEntry]) -> list[EpisodeEntry]:
        """An episode that was changed, or that cannot be told from another, gets none."""
        names = [n for n in self.metadata.listing(RLDS_FOLDER) if re.fullmatch(r"episodes-\d+\.parquet", n)]
        tables = [self.metadata.file(f"{RLDS_FOLDER}/{name}") for name in names]
        if not tables and not (self.origin and self.origin.extras):
            return entries
        has_checks = False
        with suppress(DataError):  # Whoever reads a damaged table reports it.
            has_checks = bool(tables) and SIDE_CHECK in column_names(tables[0])
        if self.provenance is None and not has_checks:
            rows = self._by_totals(entries)
        else:
            unchanged = self._unchanged_files({entry.data for entry in entries}, has_checks)
            rows = {entry.number: entry.number for entry in entries if entry.data in unchanged}
        if has_checks and len(rows) < len(entries):
            with suppress(DataError):
                rows |= self._by_check([e for e in entries if e.number not in rows], tables, set(rows))
        return [self._with_row(entry, rows.get(entry.number)) for entry in entries]

    def _with_row(self, entry: EpisodeEntry, row: int | None) -> EpisodeEntry:
        if row is None:
            return entry
        file = self.metadata.file(EXTRAS_PATH.format(**layout.file_numbers(row)))
        is_needed = file.size is not None or (self.origin and self.origin.extras)
        return entry._replace(side_row=SideRow(file, row)) if is_needed else entry

    def _by_totals(self, entries: Sequence[EpisodeEntry]) -> dict[int, int]:
        origin, totals = self.origin, (len(entries), sum(entry.length for entry in entries))
        if not origin or (origin.total_episodes, origin.total_frames) != totals:
            return {}
        self.warn(f"without {PROVENANCE_FILE}, only the lengths show that {RLDS_FOLDER}/ fits the episodes.")
        return {entry.number: entry.number for entry in entries}

    def _unchanged_files(self, files: set[StoredFile], has_checks: bool) -> set[StoredFile]:
        listed = self.provenance["shards"] if self.provenance else {}
        written = {self.metadata.folder / name: facts for name, facts in listed.items()}
        # A missing file is reported as that.
        missing = {file for file in files if file.size is None}
        alike = {file for file in files - missing if written.get(file.location, {}).get("bytes") == file.size}
        is_slow = self.metadata.folder.is_remote or sum(f.size or 0 for f in alike) > _MAX_BYTES_TO_COMPARE
        # Other pictures would compress to another size.
        if is_slow and (has_checks or any(feature.dtype == "image" for feature in self.features)):
            return missing | alike
        return missing | {
            f for f in alike if file_checksum(f.location, f.size or 0) == written[f.location].get("checksum")
        }

    def _by_check(
        self, entries: Sequence[EpisodeEntry], tables: Sequence[StoredFile], taken: set[int]
    ) -> dict[int, int]:
        written: dict[int, tuple[int, int]] = {}
        for file in tables:
            table = read_table(file, only=(EXTRAS_INDEX, SIDE_CHECK, EXTRAS_LENGTH))
            numbers, checks, lengths = (
                read_values(table, key, np.dtype(dtype)).tolist()
                for key, dtype in ((EXTRAS_INDEX, "i8"), (SIDE_CHECK, "u8"), (EXTRAS_LENGTH, "i8"))
            )
            written |= dict(zip(numbers, zip(checks, lengths, strict=True), strict=True))
        free = {number: facts for number, facts in written.items() if number not in taken}
        found = dict(self._checks(entries))
        # Rewritten files that hold the same episodes in the same places, as after an edit of the tasks.
        if len(free) == len(entries) and all(facts in (None, free.get(n)) for n, facts in found.items()):
            return {number: number for number in found}
        counts, row_of = Counter(free.values()), {facts: number for number, facts in free.items()}
        # A damaged episode has no check. Any row will do, since it is checked again when it is read.
        damaged = {number: min(written) for number, facts in found.items() if facts is None}
        return damaged | {n: row_of[facts] for n, facts in found.items() if facts and counts[facts] == 1}

    def _checks(self, entries: Sequence[EpisodeEntry]) -> Iterator[tuple[int, tuple[int, int] | None]]:
        leaves = {f.key: f.leaf for f in self.features if not f.is_picture and f.leaf.is_numeric}
        forms = {key: (leaves[key].dtype, leaves[key].shape) for key in checked_keys(leaves)}
        for file, run in itertools.groupby(entries, lambda entry: entry.data):
            with closing(EpisodeTable(file, "episode_index", only=tuple(forms))) as table:
                for entry in run:
                    try:
                        rows = table.rows(entry.number, entry.length)
                        numbers = {key: read_values(rows, key, *form) for key, form in forms.items()}  # type: ignore[arg-type]
                        yield entry.number, (episode_check(numbers), entry.length)
                    except DataError:
                        yield entry.number, None
