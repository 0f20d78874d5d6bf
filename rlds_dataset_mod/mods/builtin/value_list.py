"""The keep-list or drop-list of filter_episodes."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.builtin.label_table import comparable
from rlds_dataset_mod.mods.builtin.lists import read_values, whole_number
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.json_files import digest

Entry = str | bool | int | float

_MATCHED = "matched:"  # The name of a count, followed by the entry's position.


@dataclass(frozen=True)
class ValueList:
    entries: Sequence[Entry]  # As the user wrote them.
    file_digest: str | None = None
    warnings: Sequence[str] = ()
    # Once fitted to a feature: the position in `entries` of each value.
    positions: dict[Hashable, int] = field(default_factory=dict)
    float_type: type[np.floating] = np.float64

    @classmethod
    def of(
        cls, entries: Sequence[Entry] | None, file: str | os.PathLike[str] | None, key: str
    ) -> ValueList | None:
        if file is None:
            return None if entries is None else cls(list(entries))
        lines, warnings = read_values(locate(file), key)
        return cls(lines, digest(lines), warnings)

    def fitted_to(self, leaf: Leaf) -> ValueList:
        if leaf.kind != "tensor" or leaf.shape not in ((), (1,)) or not (leaf.is_text or leaf.is_numeric):
            raise RldsModError(f"{leaf.key} is {leaf.describe()}; a list needs one text or one number.")
        # As precise as it is stored, so that the entry 0.1 finds 0.1.
        is_rounded = leaf.dtype == np.float64 and not leaf.is_blob
        float_type = leaf.dtype.type if leaf.dtype.kind == "f" and not is_rounded else np.float32
        fitted = dataclasses.replace(self, positions={}, float_type=float_type)
        labels = {name: number for number, name in enumerate(leaf.label_names)}
        for position, entry in enumerate(self.entries):
            value = (
                str(entry)
                if leaf.is_text
                else _number(labels.get(entry, entry) if isinstance(entry, str) else entry, leaf)
            )
            fitted.positions.setdefault(fitted._comparable(value), position)
        return fitted

    def holds(self, values: np.ndarray) -> np.ndarray:
        flat = values.ravel().tolist()
        found = {value: self._comparable(value) in self.positions for value in set(flat)}
        return np.array([found[value] for value in flat], bool).reshape(values.shape)

    def count_matches(self, values: np.ndarray, episode: Episode) -> None:
        for value in map(self._comparable, set(values.ravel().tolist())):
            if value in self.positions:
                episode.count(f"{_MATCHED}{self.positions[value]}")

    def describe_unmatched(self, counts: Counter[str]) -> list[str]:
        unmatched = [self.entries[at] for at in self.positions.values() if not counts[f"{_MATCHED}{at}"]]
        return [
            f"{len(unmatched):,} of the list's {counted(len(self.positions), 'value')} matched no episode: "
            f"{listed(map(repr, unmatched), 10)}."
        ] * bool(unmatched)

    def _comparable(self, value: Entry | bytes) -> Hashable:
        if isinstance(value, bytes | str):
            return comparable(value.decode(errors="replace") if isinstance(value, bytes) else value)
        return float(self.float_type(value)) if isinstance(value, float) else value


def _number(entry: Entry, leaf: Leaf) -> int | float:
    text = str(int(entry) if isinstance(entry, bool) else entry).strip().lower()
    if leaf.dtype.kind == "f":
        with suppress(ValueError):
            return float(text)
    elif (number := whole_number({"true": "1", "false": "0"}.get(text, text))) is not None:
        return number
    labels = f" Its labels are: {listed(leaf.label_names)}." if leaf.label_names else ""
    raise RldsModError(f"{leaf.key} is {leaf.describe()}, which cannot be {entry!r}.{labels}")
