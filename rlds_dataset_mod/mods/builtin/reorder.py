"""reorder_dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.episodes.vectors import find_vector, read_matrix, write_matrix
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod


class ReorderDimensions(EpisodeMod):
    """Puts the named dimensions of a vector in the order of `names`."""

    _depends_on_image_sizes = False

    def __init__(self, key: str, names: Sequence[str]) -> None:
        self._key, self._names = key, tuple(names)
        if len(set(self._names)) < len(self._names):
            raise ValueError("names holds a name twice")

    def prepare(self, schema: Schema) -> Schema:
        leaf = self._leaf = find_vector(schema, self._key)
        if leaf.names is None:
            raise RldsModError(f"the dimensions of {leaf.key} have no names. Give them with --names.")
        if sorted(leaf.names) != sorted(self._names):
            raise RldsModError(f"names must hold each name of {leaf.key} once: {listed(leaf.names, 100)}.")
        self._order = [leaf.names.index(name) for name in self._names]
        return schema.replace(leaf.replace(names=self._names))

    def edit(self, episode: Episode) -> None:
        if self._leaf.names != self._names:
            write_matrix(episode, self._leaf, read_matrix(episode, self._leaf)[:, self._order])
