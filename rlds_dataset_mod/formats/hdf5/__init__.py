"""Recordings in HDF5 files: in the layouts of robomimic, LIBERO, Isaac Lab and ALOHA, or as flags say."""

from __future__ import annotations

from rlds_dataset_mod.errors import require_extra
from rlds_dataset_mod.formats.hdf5.finding import find_files
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.storage import Location

# A mistyped path may be a whole disk, which should be refused without a search through it.
_FOLDERS_TO_SEARCH = 200


def recognises(location: Location) -> bool:
    return next(find_files(location, _FOLDERS_TO_SEARCH), None) is not None


def open_source(location: Location, options: FormatOptions) -> Source:
    require_extra("h5py", "hdf5", f"Reading {location}")
    from rlds_dataset_mod.formats.hdf5.source import open_recordings

    return open_recordings(location, options)
