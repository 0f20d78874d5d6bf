"""Decodes every value of an episode and holds it to its feature."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf, fits_shape
from rlds_dataset_mod.errors import DataError

_PLACES_SHOWN = 3


class WrongSizes:
    """Values that decode to an undeclared shape. Counted, since one wrong declaration hits every frame."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = {}

    def add(self, fault: str, places: list[str], count: int = 1) -> None:
        self._counts[fault] += count
        self._places[fault] = [*self._places.get(fault, ()), *places][:_PLACES_SHOWN]

    def update(self, later: WrongSizes) -> None:
        for fault, count in later._counts.items():
            self.add(fault, later._places[fault], count)

    def describe(self) -> Iterator[str]:
        for fault, count in self._counts.items():
            head = f"{fault}, in {counted(count, 'value')}{', first' * (count > _PLACES_SHOWN)}:"
            yield "\n  ".join([head, *self._places[fault]])


def value_faults(episode: Episode, where: str, wrong_sizes: WrongSizes) -> Iterator[str]:
    """Those that only decoding shows; `schema_faults` names the columns that cannot be read at all."""
    for leaf in episode.schema.leaves.values():
        if leaf.kind == "opaque":
            continue
        try:
            column = episode.column(leaf)
        except DataError:
            continue
        for cause in (*_wrong_lengths(column), *_out_of_range(episode, leaf)):
            yield f"{where}: key {leaf.key}: {cause}"
        yield from _undecodable(column, where, wrong_sizes)


def _undecodable(column: Column, where: str, wrong_sizes: WrongSizes) -> Iterator[str]:
    leaf = column.leaf
    for cell in column.cells() if leaf.is_blob else ():
        try:
            shape = cell.value().shape
        except DataError as error:
            yield f"{where}: {error}"
            continue
        if not fits_shape(shape, leaf.shape):
            place = where if cell.step is None else f"{where}, step {cell.step}"
            wrong_sizes.add(f"{leaf.key} is declared {leaf.shape} but stored as {shape}", [place])


def _wrong_lengths(column: Column) -> Iterator[str]:
    for level, lengths in zip(
        column.leaf.levels, (np.array([len(column)]), *column.row_lengths), strict=False
    ):
        if level.length is not None and (wrong := set(lengths.tolist()) - {level.length}):
            yield f"it holds a sequence of {min(wrong)} values where {level.length} are declared"


def _out_of_range(episode: Episode, leaf: Leaf) -> Iterator[str]:
    """Every integer is stored in 64 bits, and readers wrap one that does not fit without a word."""
    if classes := int(leaf.spec.get("classLabel", {}).get("numClasses", 0)):
        least, most = -1, classes - 1
    elif leaf.dtype.kind in "iu" and leaf.dtype.itemsize < 8 and not leaf.is_blob and not leaf.is_optional:
        least, most = np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max
    else:
        return
    stored = np.asarray(episode.column(leaf.replace(dtype=np.int64)).flat_values())
    if (outside := stored[(stored < least) | (stored > most)]).size:
        yield f"it holds {outside[0]}, outside its range of {least} to {most}"
