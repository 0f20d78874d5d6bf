"""Recordings in HDF5 files, in the layouts of robomimic, LIBERO and ALOHA."""

from __future__ import annotations

from rlds_dataset_mod.storage import Location

SUFFIXES = (".hdf5", ".h5")


def recognises(location: Location) -> bool:
    names = location.listing() or ([location.name] if location.stat() else [])
    return any(name.lower().endswith(SUFFIXES) for name in names)
