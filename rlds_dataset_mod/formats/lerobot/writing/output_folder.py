"""The files of the dataset that is being assembled, each with its entry for the provenance."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import GLOBAL_COLUMNS, file_numbers
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX
from rlds_dataset_mod.formats.provenance import Checksummer
from rlds_dataset_mod.formats.sink import Assembly, Part
from rlds_dataset_mod.records.framing import Buffer
from rlds_dataset_mod.storage import PARALLEL_REQUESTS, Location

_PLACED_AT_ONCE = 256


class OutputFolder:
    def __init__(self, location: Location) -> None:
        self._location = location
        self.files: dict[str, Json] = {}

    @contextmanager
    def create(self, name: str) -> Iterator[Checksummer]:
        location = self._location / name
        location.parent.make_folder()
        with location.create() as file:
            written = Checksummer(file)
            yield written
        self.files[name] = {"bytes": written.size, "checksum": written.checksum}

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)


def place_parts(assembly: Assembly, parts: Mapping[str, Part]) -> dict[str, Json]:
    """Makes each part the file of its name, and returns their entries."""
    names = list(parts)
    with ThreadPoolExecutor(PARALLEL_REQUESTS if assembly.folder.is_remote else 4) as pool:
        for start in range(0, len(names), _PLACED_AT_ONCE):
            list(
                pool.map(
                    lambda name: assembly.place(parts[name], name), names[start : start + _PLACED_AT_ONCE]
                )
            )
    return {
        name: {"bytes": part.size, "checksum": part.checksum, "episodes": part.episodes}
        for name, part in parts.items()
    }


class ParquetSeries(ExitStack):
    """Writes tables as row groups of the numbered files that the template `path` names."""

    def __init__(self, folder: OutputFolder, path: str) -> None:
        super().__init__()
        self._folder, self._path = folder, path
        self._number: int | None = None

    def write(self, number: int, table: pa.Table) -> None:
        if number != self._number:
            self.close()
            self._number = number
            name = self._path.format(**file_numbers(number))
            file = self.enter_context(self._folder.create(name))
            writer = pq.ParquetWriter(
                _Stream(file.write),
                table.schema,
                compression="zstd",
                use_dictionary=False,
                # Readers pass over row groups by these. The others would only swell the footer.
                write_statistics=[
                    key for key in (*GLOBAL_COLUMNS, EXTRAS_INDEX) if key in table.column_names
                ],
            )
            self._writer = self.enter_context(writer)
        self._writer.write_table(table)


class _Stream(io.RawIOBase):
    """Gives a function the rest of the interface that pyarrow asks of a file."""

    def __init__(self, write: Callable[[Buffer], None]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer, /) -> int:  # type: ignore[override]
        self._write(data)
        return len(data)
