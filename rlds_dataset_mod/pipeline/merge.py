"""A request to open several datasets as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlds_dataset_mod.mods.loading.choice import Mods
    from rlds_dataset_mod.storage import PathLike


@dataclass(frozen=True)
class Merge:
    """Datasets whose splits are joined by name, in this order."""

    sources: Sequence[PathLike]
    own_mods: Sequence[Mods] = ()  # For each source, if any has mods of its own. They run first.
    keep_common: bool = False
    source_key: str | None = None
