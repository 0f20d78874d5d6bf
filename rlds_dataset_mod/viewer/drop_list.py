"""The file of ticked episodes, and what the command that applies it will leave out."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.identity import UNKNOWN
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.reports.scan.table import Place
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.json_files import digest
from rlds_dataset_mod.tables import write_table
from rlds_dataset_mod.viewer.command import ModifyCommand
from rlds_dataset_mod.viewer.identities import LiveIdentities
from rlds_dataset_mod.viewer.live_scan import LiveScan

_COLUMNS = ("split", "episode", "findings", "id", "origin")
_NAMES_LISTED = 8


class DropList:
    def __init__(
        self, pipeline: Pipeline, command: ModifyCommand, scan: LiveScan, identities: LiveIdentities
    ) -> None:
        self._pipeline, self._command, self._scan, self._identities = pipeline, command, scan, identities

    def describe(self, ticked: Collection[Place]) -> Json:
        """Waits for the ids."""
        identities, scanned = self._identities.wait(), self._scan.so_far()
        names = {place: dict.fromkeys(f.name for f in found) for place, found in scanned.findings.items()}
        # Whether a run stumbles on a corrupt frame depends on what it decodes, so all are listed.
        damaged = sorted(place for place in names if "damaged" in names[place] and place not in ticked)
        rows = [
            (*place, " ".join(names.get(place, ())), *identities.get(place, UNKNOWN))
            for place in sorted({*ticked, *damaged})
            # No mod sees a record that cannot be read; --on_error=skip leaves it out.
            if place not in scanned.unreadable and (not identities or identities[place].id)
        ]
        content = _as_csv(rows)
        # Each list has its own name, or a browser would rename the second, and the command apply the first.
        name = f"drop-{len(ticked)}-{digest(content)[:8]}.csv"
        unscanned = self._pipeline.selection.episodes - scanned.episodes
        has_mods = bool(self._pipeline.chosen)
        skips_damage = bool(unscanned or has_mods or any("damaged" in found for found in names.values()))
        left_out = [counted(len(ticked), "ticked episode")]
        if damaged:
            places = listed((f"{split} {index}" for split, index in damaged), _NAMES_LISTED)
            left_out.append(f"{counted(len(damaged), 'damaged episode')} that you did not tick: {places}")
        left_out += self._never_read()
        if has_mods:
            left_out.append("any episode that the mods drop")
        if unscanned:
            left_out.append(f"any of the {counted(unscanned, 'episode')} not yet scanned that is damaged")
        elif skips_damage:
            left_out.append("any episode in which the run finds more damage than the scan did; it names them")
        return {
            "name": name,
            "content": content,
            "command": self._command.text(name, skips_damage),
            "folder": self._command.folder,
            "format": self._command.format,
            "left_out": left_out,
        }

    def _never_read(self) -> list[str]:
        source, selection, lines = self._pipeline.source, self._pipeline.selection, []
        names = set(selection.left_out)
        missing = sum(
            shard.episodes
            for split in selection.shards
            for shard in source.splits[split]
            if shard.location.name in names and (shard.size is None or shard.unusable_because())
        )
        if missing:
            files = listed(dict.fromkeys(selection.left_out), _NAMES_LISTED)
            lines.append(f"{counted(missing, 'episode')} whose files are missing: {files}")
        if others := sum(map(source.count, source.splits)) - selection.episodes - missing:
            flags = [
                f"--{flag}" for flag in ("splits", "max_episodes") if getattr(self._pipeline.options, flag)
            ]
            lines.append(f"{counted(others, 'episode')} outside {' and '.join(flags)}")
        return lines


def _as_csv(rows: Iterable[Sequence[str | int]]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "episodes.csv")
        write_table(locate(file), _COLUMNS, rows)
        return file.read_bytes().decode()
