"""Every format by name.

A format's package offers `recognises(location)` and `open_source(location, options)`, and, if it can be
written, `make_sink(name, source, schema, options, touched)`. It imports its libraries only inside those.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.merged import members_of
from rlds_dataset_mod.formats.options import RLDS, SAME, FormatOptions
from rlds_dataset_mod.formats.sink import Sink, Touched
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.tfds.folder import DatasetNotFound, find_dataset
from rlds_dataset_mod.formats.tfds.sink import TfdsSink
from rlds_dataset_mod.formats.tfds.source import open_folder
from rlds_dataset_mod.storage import Location, PathLike

# Each package, and the values of --to that it writes.
FORMATS: dict[str, tuple[str, ...]] = {
    "tfds": ("rlds",),
    "lerobot": ("lerobot", "lerobot-v2.1"),
    "hdf5": (),
}
# The flags that only some readers use, and what they apply to.
_READ_FLAGS = {
    "instruction": "HDF5 sources and to LeRobot output",
    "bgr_jpeg": "HDF5 sources. For others, use the mod flip_image_channels",
    "hdf5_episodes": "HDF5 sources",
    "hdf5_keys": "HDF5 sources",
    "match_frames": "LeRobot sources",
}


def open_source(
    dataset: PathLike,
    data_dir: PathLike | None = None,
    options: FormatOptions | None = None,
    on_fault: Callable[[str], None] | None = None,
) -> Source:
    """`dataset` is a path, or a name in `data_dir`. Its format is told from its files.

    `on_fault` is told of damaged metadata that the shards can be checked without. Otherwise that raises.
    """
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
    return open_folder(folder, on_fault)


def refuse_unused_flags(source: Source, options: FormatOptions) -> None:
    used = {flag for member in members_of(source) for flag in member.source.READ_FLAGS}
    if output_format(source, options) != RLDS:
        used.add("instruction")
    for flag, users in _READ_FLAGS.items():
        if flag not in used and getattr(options, flag) not in (None, False, ()):
            raise RldsModError(f"--{flag} applies only to {users}.")


def output_format(source: Source, options: FormatOptions) -> str:
    """--to, with `same` resolved."""
    known = [output for outputs in FORMATS.values() for output in outputs]
    if options.to == SAME and not source.written_as:
        formats = {member.source.written_as for member in members_of(source)}
        cause = "the sources differ in format or version" if len(formats) > 1 else "this one can only be read"
        raise RldsModError(
            f"--to=same needs one format to write, but {cause}. Choose among: {listed(known)}."
        )
    if options.to not in (*known, SAME):
        raise RldsModError(
            f"--to={options.to} is not a format that can be written. Those are: {listed([*known, SAME])}."
        )
    to = (source.written_as if options.to == SAME else options.to) or RLDS
    if options.video and to == RLDS:
        raise RldsModError("--video applies only to LeRobot output, and the source is RLDS.")
    return to


def output_folder(
    name: DatasetName, source: Source, options: FormatOptions, target_dir: Location
) -> Location:
    """Where the sink will write. Only TFDS has folders for configs and versions."""
    return name.under(target_dir) if output_format(source, options) == RLDS else target_dir / name.name


def make_sink(
    name: DatasetName, source: Source, schema: Schema, options: FormatOptions, touched: Touched
) -> Sink:
    to = output_format(source, options)
    package = next(package for package, outputs in FORMATS.items() if to in outputs)
    return _package(package).make_sink(name, source, schema, options, touched)


def rlds_sink(name: DatasetName, info: Json, schema: Schema) -> Sink:
    """For episodes that have no source."""
    return TfdsSink(name, info, schema)


def format_advice(source: Source, options: FormatOptions) -> list[str]:
    """What to tell someone who may not have meant to leave the source's format."""
    if options.to != RLDS or source.written_as in (None, RLDS):
        return []
    return [f"The output is RLDS. To keep it {source.written_as}, with its videos copied, add --to=same."]


def _package(name: str) -> ModuleType:
    return importlib.import_module(f"rlds_dataset_mod.formats.{name}")
