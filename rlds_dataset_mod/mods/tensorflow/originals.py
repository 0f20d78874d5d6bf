"""Recognises decoded values that a `mod_dataset` did not change, so that they keep their stored bytes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.reads import value_hash


class Originals:
    def __init__(self, episode: Episode, decoded: Mapping[str, tuple[np.ndarray, ...]]) -> None:
        self._at_step: dict[tuple, Cell] = {}
        self._in_key: dict[tuple, Cell] = {}
        self._anywhere: dict[tuple, Cell] = {}
        for key, arrays in decoded.items():
            leaf = episode.schema.leaves[key]
            cells = episode.column(leaf).cells() if leaf.is_blob else ()
            for position, (cell, value) in enumerate(zip(cells, _values(arrays), strict=False)):
                found = (leaf.storage, value_hash(value))
                self._at_step[found, key, position] = self._in_key[found, key] = self._anywhere[(found,)] = (
                    cell
                )

    def find(self, leaf: Leaf, position: int, hashed: Hashable) -> Cell | None:
        """Equal pixels can come from different files, so it prefers the same step, and then the same key."""
        found = (leaf.storage, hashed)
        return (
            self._at_step.get((found, leaf.key, position))
            or self._in_key.get((found, leaf.key))
            or self._anywhere.get((found,))
        )


def _values(arrays: tuple[np.ndarray, ...]) -> Iterator[np.ndarray]:
    if len(arrays) == 2 and arrays[1].ndim == 2:  # Flat values, and the shape of each.
        flat, shapes = arrays
        ends = shapes.prod(axis=1).cumsum()
        return (
            flat[end - shape.prod() : end].reshape(shape) for end, shape in zip(ends, shapes, strict=True)
        )
    return (arrays[0][position, ...] for position in range(len(arrays[0])))
