"""Every format by name.

A format's package offers `recognises(location)` and `open_source(location, options)`, and, if it can be
written, `make_sink(name, source, schema, options)`. It imports its libraries only inside those.
"""

from __future__ import annotations

import importlib
from types import ModuleType

from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.tfds.folder import DatasetNotFound, find_dataset
from rlds_dataset_mod.storage import PathLike

# Each package, and the values of --to that it writes.
FORMATS: dict[str, tuple[str, ...]] = {
    "tfds": ("rlds",),
    "lerobot": ("lerobot", "lerobot-v2.1"),
    "hdf5": (),
}


def open_source(
    dataset: PathLike, data_dir: PathLike | None = None, options: FormatOptions | None = None
) -> Source:
    """`dataset` is a path, or a name in `data_dir`. Its format is told from its files."""
    options = options or FormatOptions()
    try:
        # Only TFDS has names, configs and versions to resolve.
        folder = find_dataset(dataset, data_dir)
    except DatasetNotFound as error:
        for location in error.candidates:
            for package in map(_package, FORMATS):
                if package.recognises(location):
                    return package.open_source(location, options)
        raise
    return _package("tfds").open_source(folder, options)


def make_sink(name: DatasetName, source: Source, schema: Schema, options: FormatOptions) -> Sink:
    for package, outputs in FORMATS.items():
        if options.to in outputs:
            return _package(package).make_sink(name, source, schema, options)
    known = (output for outputs in FORMATS.values() for output in outputs)
    raise RldsModError(f"--to={options.to} is not a format that can be written. Those are: {listed(known)}.")


def _package(name: str) -> ModuleType:
    return importlib.import_module(f"rlds_dataset_mod.formats.{name}")
