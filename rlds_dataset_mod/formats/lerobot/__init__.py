"""LeRobot datasets, versions 3.0 and 2.1."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlds_dataset_mod.errors import require_extra

if TYPE_CHECKING:
    from rlds_dataset_mod.episodes.schema import Schema
    from rlds_dataset_mod.formats.options import FormatOptions
    from rlds_dataset_mod.formats.sink import Sink, Touched
    from rlds_dataset_mod.formats.source import DatasetName, Source
    from rlds_dataset_mod.storage import Location

INFO_FILE = "meta/info.json"


def recognises(location: Location) -> bool:
    return (location / INFO_FILE).stat() is not None


def open_source(location: Location, options: FormatOptions) -> Source:
    _require_libraries(f"{location} is a LeRobot dataset. Reading it")
    from rlds_dataset_mod.formats.lerobot.source import open_folder

    return open_folder(location, options)


def make_sink(
    name: DatasetName, source: Source, schema: Schema, options: FormatOptions, touched: Touched | None = None
) -> Sink:
    _require_libraries(f"--to={options.to}")
    from rlds_dataset_mod.formats.lerobot.writing.sink import plan_sink
    from rlds_dataset_mod.formats.sink import Touched

    return plan_sink(name, source, schema, options, touched or Touched())


def _require_libraries(needed_by: str) -> None:
    for module in ("pyarrow", "av"):
        require_extra(module, "lerobot", needed_by)
