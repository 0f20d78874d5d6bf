"""A frame of an HDF5 file is one row of one of its datasets."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.formats.hdf5.demo import open_demo
from rlds_dataset_mod.formats.hdf5.episode import Hdf5Episode
from rlds_dataset_mod.formats.hdf5.file import damage_reported
from rlds_dataset_mod.formats.hdf5.values import read_rows
from rlds_dataset_mod.formats.places import ColumnPlace, Places, PlaceTable
from rlds_dataset_mod.formats.source import StoredEpisode

if TYPE_CHECKING:
    from rlds_dataset_mod.formats.hdf5.shard import Hdf5Shard


@dataclass(frozen=True)
class RowPlaces(Places):
    shard: Hdf5Shard

    def locate(self, stored: StoredEpisode, column: Column) -> PlaceTable | None:
        if not column.leaf.per_step:
            return None
        group, reading = self.shard.groups[stored.index - self.shard.first_index], self.shard.reading
        with damage_reported(group):
            demo = open_demo(self.shard._open(), group, reading.keys)
        for name, array in demo.arrays.items():
            if name in reading.placements and reading.placements[name].key == column.leaf.path:
                return {"dataset": "/".join((group, *array.stored)), "first_row": array.first_row}
        return None

    def reader(self, place: ColumnPlace) -> Callable[[int], Cell]:
        if place.table is None:
            return super().reader(place)
        dataset, first_row = self.shard._reopen(place.table["dataset"]), place.table["first_row"]

        def read(position: int) -> Cell:
            row = first_row + position
            # As an episode of one step, so that the value is converted as it is in the whole one.
            step = Hdf5Episode(0, {place.leaf.path: read_rows(dataset, slice(row, row + 1))})
            (cell,) = self.shard.column_store(step).read(place.leaf).cells()
            return dataclasses.replace(cell, step=position)

        return read
