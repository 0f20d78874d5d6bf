"""The files of the dataset that is being assembled, each with its entry for the provenance."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import GLOBAL_COLUMNS, file_numbers
from rlds_dataset_mod.formats.lerobot.rlds_files import EXTRAS_INDEX
from rlds_dataset_mod.formats.provenance import Checksummer
from rlds_dataset_mod.formats.sink import Assembly, Part
from rlds_dataset_mod.storage import PARALLEL_REQUESTS

_PLACED_AT_ONCE = 256


class OutputFolder:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self.files: dict[str, Json] = {}

    @contextmanager
    def create(self, name: str) -> Iterator[Checksummer]:
        location = self._assembly.folder / name
        location.parent.make_folder()
        with location.create() as file:
            written = Checksummer(file)
            yield written
        self.files[name] = {"bytes": written.size, "checksum": written.checksum}

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as file:
            file.write(content)

    def place(self, parts: Mapping[str, Part]) -> None:
        names = list(parts)
        with ThreadPoolExecutor(PARALLEL_REQUESTS if self._assembly.folder.is_remote else 4) as pool:
            for start in range(0, len(names), _PLACED_AT_ONCE):
                batch = names[start : start + _PLACED_AT_ONCE]
                list(pool.map(lambda name: self._assembly.place(parts[name], name), batch))
        for name, part in parts.items():
            self.files[name] = {"bytes": part.size, "checksum": part.checksum, "episodes": part.episodes}


class ParquetSeries(ExitStack):
    """Writes tables as row groups of the numbered files that the template `path` names."""

    def __init__(self, folder: OutputFolder, path: str) -> None:
        super().__init__()
        self._folder, self._path = folder, path
        self._number: int | None = None

    @property
    def size(self) -> int:
        """Of the file being written."""
        return 0 if self._number is None else self._file.size

    def write(self, number: int, table: pa.Table) -> None:
        if number != self._number:
            self.close()
            self._number = number
            name = self._path.format(**file_numbers(number))
            self._file: Checksummer = self.enter_context(self._folder.create(name))
            writer = pq.ParquetWriter(
                _Stream(self._file.write),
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

    def __init__(self, write: Callable[[Any], None]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._write(data)
        return len(data)
