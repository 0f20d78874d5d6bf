"""Turns the values that a mod assigns into a column, keeping the stored bytes of unchanged frames."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column, FeatureMismatch
from rlds_dataset_mod.episodes.leaf import Leaf, fits_shape
from rlds_dataset_mod.episodes.reads import value_hash
from rlds_dataset_mod.errors import DataError


def assigned_column(new: Column, old: Column | None, old_hashes: Sequence[Hashable] | None) -> Column:
    """A copy of `new`, since the mod may go on changing its arrays.

    `old` is the image column that it replaces, and `old_hashes` are those of its frames, if they were read.
    """
    if old is None or len(new.items) != len(old.items):
        items = new.items.copy() if isinstance(new.items, np.ndarray) else list(map(_copied, new.items))
        return Column(new.leaf, items, new.row_lengths)
    cells = []
    for position, (cell, before) in enumerate(zip(new.cells(), old.cells(), strict=True)):
        if not isinstance(cell.stored, np.ndarray):
            cells.append(_copied(cell))
        elif value_hash(cell.stored) == (old_hashes[position] if old_hashes else _hash_if_sound(before)):
            cells.append(before)
        else:
            cells.append(_copied(dataclasses.replace(cell, leaf=in_format_of(before, cell.leaf))))
    return Column(new.leaf, cells, new.row_lengths)


def in_format_of(cell: Cell, leaf: Leaf) -> Leaf:
    """`leaf` with the format in which `cell` is stored, so that a changed JPEG is written as a JPEG."""
    with suppress(DataError):  # A mod may well replace a frame because it is damaged.
        if cell.is_encoded and (header := cell.header()):
            return leaf.replace(encoding=header.format)
    return leaf


def check_encoded_image(cell: Cell, must_decode: bool) -> None:
    """For bytes that a mod or a generator supplied: a fault in them is that code's, and is not damage."""
    if not cell.is_encoded:
        return
    leaf = cell.leaf
    try:
        header = None if must_decode else cell.header()
        size = header[1:3] if header else cell.value().shape[:2]
    except DataError as error:
        cause = str(error).partition(f"key {leaf.key}: ")[2] or error
        raise FeatureMismatch(f"{leaf.key} was given bytes that are not a sound image: {cause}") from None
    if not fits_shape(size, leaf.shape[:2]):
        raise FeatureMismatch(
            f"{leaf.key} is declared {leaf.describe()}, but the image is {size[0]}x{size[1]}"
        )


def _copied(cell: Cell) -> Cell:
    if isinstance(cell.stored, np.ndarray):
        return dataclasses.replace(cell, stored=cell.stored.copy())
    check_encoded_image(cell, must_decode=True)
    return cell


def _hash_if_sound(cell: Cell) -> Hashable:
    try:
        return value_hash(cell.value())
    except DataError:
        return None
