"""TFDS folders, which is how RLDS datasets are stored."""

from __future__ import annotations

from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.sink import Sink, Touched
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.formats.tfds.folder import INFO_FILE
from rlds_dataset_mod.formats.tfds.sink import TfdsSink
from rlds_dataset_mod.formats.tfds.source import open_folder
from rlds_dataset_mod.storage import Location


def recognises(location: Location) -> bool:
    return (location / INFO_FILE).stat() is not None


def open_source(location: Location, options: FormatOptions) -> Source:
    return open_folder(location)


def make_sink(
    name: DatasetName, source: Source, schema: Schema, options: FormatOptions, touched: Touched
) -> Sink:
    return TfdsSink.for_rewrite(name, source, schema)
