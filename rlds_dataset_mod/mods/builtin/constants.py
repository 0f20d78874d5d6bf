"""add_constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rlds_dataset_mod.episodes.column import Column, conform
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import STRING
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import cast
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.mods.bases import EpisodeMod

_DTYPES: dict[str, DTypeLike] = {"b": np.bool_, "i": np.int64, "f": np.float32, "U": STRING}


class AddConstant(EpisodeMod):
    """Stores a text, a number or a list of them in each episode; under "steps/", on every step."""

    _depends_on_image_sizes = False

    def __init__(self, key: str, value: str | bool | float | Sequence[Any]) -> None:
        self._key, self._given = key, value
        try:
            self._array = np.array(value)
        except ValueError:
            raise ValueError("the lists inside value must have one length") from None
        texts = {isinstance(item, str) for item in np.array(value, dtype=object).flat}
        if self._array.dtype.kind not in _DTYPES or len(texts) != 1:
            raise ValueError("value must be a text or a number of up to 64 bits, or a list of one of those")

    def prepare(self, schema: Schema) -> Schema:
        added = schema.add(self._key, self._array.shape, _DTYPES[self._array.dtype.kind])
        (leaf,) = (leaf for key, leaf in added.leaves.items() if key not in schema.leaves)
        self._leaf = leaf
        self._value = conform(self._given, leaf) if leaf.is_text else cast(self._array, leaf)
        if len(leaf.levels) > leaf.per_step:
            raise RldsModError(f"{leaf.key} would lie inside a sequence other than the steps.")
        return added

    def edit(self, episode: Episode) -> None:
        count = episode.num_steps if self._leaf.per_step else 1
        episode.put(self._leaf, Column(self._leaf, np.repeat(self._value[np.newaxis], count, axis=0)))
