"""A table file as rows of text."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from rlds_dataset_mod.errors import RldsModError, require_extra
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables.rows import IsRecord, Row, read_rows
from rlds_dataset_mod.tables.text import decode_text, read_file


@dataclass(frozen=True)
class Table:
    file: Location
    rows: list[Row]  # In the file's order, with the header and without blank rows.
    digest: str  # Of the file's bytes, for a mod's `external_inputs`.
    warnings: list[str]  # Whole sentences that name the file; the caller gives them.

    def header(self, *names: str) -> Row | None:
        """The first row that has all of `names`, compared as `heading` spells them."""
        wanted = set(map(heading, names))
        return next((row for row in self.rows if wanted <= set(map(heading, row.cells))), None)

    def columns(self, *names: str) -> list[Row] | None:
        """The rows under the header, with just the cells of `names`. None if no row has those names.

        Only titles, which fill one cell, may stand above the header; anything else there is an error.
        """
        header = self.header(*names)
        if header is None:
            return None
        start = self.rows.index(header)
        for row in self.rows[:start]:
            if row.filled > 1 or header.filled == 1:
                raise RldsModError(f"{self.file}: {row.where} stands above the header in {header.where}.")
        headings = list(map(heading, header.cells))
        positions = [headings.index(heading(name)) for name in names]
        return [
            Row(row.where, [row.cell(position) for position in positions])
            for row in self.rows[start + 1 :]
            if row.cells != header.cells  # Joined files repeat it.
        ]


def heading(cell: str | None) -> str:
    """A column's name without case, punctuation or a key's folders: "steps/File Path" is file_path."""
    return re.sub(r"\W+", "_", (cell or "").rpartition("/")[2].lower()).strip("_")


def read_table(
    file: Location,
    encoding: str | None = None,
    cure: str = "save it as UTF-8",
    unguards: bool = True,
    is_record: IsRecord = bool,
) -> Table:
    """Reads CSV, TSV, JSON, JSON Lines or parquet. Errors name the file. `cure` is as in `decode_text`.

    `unguards` removes the apostrophes that `write_table` puts before formulas. Where JSON has a lone
    object that could be one row or a row for each of its names, `is_record` says by the names which it is.
    """
    data, warning = read_file(file), None
    if is_parquet := file.name.lower().endswith(".parquet"):
        require_extra("pyarrow", "lerobot", f"Reading {file}")
    try:
        if is_parquet:
            rows = _parquet_rows(data)
        else:
            text, warning = decode_text(data, encoding, cure)
            rows = read_rows(text, file.name, unguards, is_record)
    except RldsModError as error:
        raise RldsModError(f"{file}: {error}.") from None
    return Table(file, rows, hashlib.sha256(data).hexdigest()[:16], [f"{file}: {warning}."] * bool(warning))


def _parquet_rows(data: bytes) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read()
        columns = [column.cast(pyarrow.string()).to_pylist() for column in table.columns]
    except pyarrow.ArrowNotImplementedError:
        raise RldsModError("a column holds lists or objects where one text is needed") from None
    except (pyarrow.ArrowInvalid, OSError) as error:
        raise RldsModError(f"it is not a readable parquet file ({error})") from None
    rows = [Row(f"row {number}", list(cells)) for number, cells in enumerate(zip(*columns, strict=True), 1)]
    return [Row("the names", list(table.column_names), is_header=True), *(row for row in rows if row.filled)]
