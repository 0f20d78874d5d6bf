"""--source_key: the name of the dataset that each episode was merged from."""

from __future__ import annotations

import numpy as np

from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.mods.bases import EpisodeMod


def full_keys(source_key: str | None) -> list[str]:
    """Where `Schema.add` may put the key: "observation/day" is a step feature, and "day" is not."""
    if source_key is None:
        return []
    return [source_key, f"steps/{source_key}"] if "/" in source_key else [source_key]


class StoreSourceName(EpisodeMod):
    _depends_on_image_sizes = False

    def __init__(self, key: str, name: str) -> None:
        self._key, self._name = key, name

    def prepare(self, schema: Schema) -> Schema:
        self._leaf = None
        stored = (schema.leaves.get(key) for key in full_keys(self._key))
        if any(leaf and leaf.is_text and not leaf.shape for leaf in stored):
            self.note(f"{self._key} is there already, and keeps its values.")
            return schema
        added = schema.add(self._key, (), "string", doc="The dataset that the episode was merged from.")
        (self._leaf,) = (leaf for key, leaf in added.leaves.items() if key not in schema.leaves)
        return added

    def edit(self, episode: Episode) -> None:
        if leaf := self._leaf:
            names = np.full(episode.num_steps if leaf.per_step else 1, self._name.encode(), object)
            episode.put(leaf, Column(leaf, names))
