"""--hdf5_keys: the user's word on where a feature is stored."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rlds_dataset_mod.episodes.leaf import Path
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.python.recording import STEPS

METADATA = "episode_metadata"
_ENTRY = re.compile(r"([^=\[\]]+)=([^\[\]]+)(?:\[([0-9]{1,7}):\])?")


class NamedKey(NamedTuple):
    name: Path  # Without `steps` or `episode_metadata`.
    place: str | None  # One of those two, if the user chose.
    stored: Path  # From the episode's group.
    first_row: int

    def __str__(self) -> str:
        feature = "/".join(filter(None, (self.place, *self.name)))
        return f"{feature}={'/'.join(self.stored)}{f'[{self.first_row}:]' if self.first_row else ''}"


@dataclass(frozen=True)
class NamedKeys:
    features: tuple[NamedKey, ...] = ()
    splits: dict[str, str] = field(default_factory=dict)  # By the mask that becomes each.

    @classmethod
    def parse(cls, texts: Iterable[str]) -> NamedKeys:
        features: dict[Path, NamedKey] = {}
        splits = {}
        for entry in filter(None, (part.strip() for text in texts for part in text.split(","))):
            match = _ENTRY.fullmatch(entry)
            name, stored = (_path(match[1]), _path(match[2])) if match else ((), ())
            place = name[0] if name[:1] in ((STEPS,), (METADATA,)) else None
            name = name[bool(place) :]
            if not (match and name and stored):
                raise RldsModError(
                    f"--hdf5_keys has {entry!r}. Write each entry as feature=stored/path, such as "
                    "action=joints/target, or action=joints/target[1:] to start at the second row."
                )
            if (place, name[0], stored[0], len(name), len(stored)) == (None, "splits", "mask", 2, 2):
                splits[stored[1]] = name[1]
            elif name in features:
                raise RldsModError(f"--hdf5_keys names {'/'.join(name)} twice.")
            else:
                features[name] = NamedKey(name, place, stored, int(match[3] or 0))
        return cls(tuple(features.values()), splits)

    def identity(self) -> list[str]:
        """In one spelling and order."""
        splits = (f"splits/{split}=mask/{mask}" for mask, split in self.splits.items())
        return sorted([*map(str, self.features), *splits])


def _path(text: str) -> Path:
    return tuple(part for part in text.strip().split("/") if part)
