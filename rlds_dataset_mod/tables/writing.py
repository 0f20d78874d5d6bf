"""Writes rows as CSV, JSON Lines or parquet, by the file's ending."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence

from rlds_dataset_mod.errors import RldsModError, require_extra
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables.formulas import guard

Value = str | int | float | bool | None
SUFFIXES = (".csv", ".jsonl", ".parquet")


def check_table_name(file: Location) -> None:
    """Refuses now, before any work, a name that `write_table` would refuse."""
    if not file.name.lower().endswith(SUFFIXES):
        raise RldsModError(f"Cannot write {file}: its name must end in .csv, .jsonl or .parquet.")
    if file.name.lower().endswith(".parquet"):
        require_extra("pyarrow", "lerobot", f"Writing {file}")


def write_table(file: Location, names: Sequence[str], rows: Iterable[Sequence[Value]]) -> None:
    """Replaces `file` in one step. A column holds one type of value; None is a blank cell."""
    check_table_name(file)
    encode = {"csv": _csv, "jsonl": _json_lines, "parquet": _parquet}[file.name.lower().rpartition(".")[2]]
    file.write_bytes(encode(names, rows))


def _csv(names: Sequence[str], rows: Iterable[Sequence[Value]]) -> bytes:
    def cells(row: Sequence[Value]) -> Iterator[Value]:
        for value in row:
            yield guard(value.replace("\0", "\ufffd")) if isinstance(value, str) else value

    stream = io.StringIO()
    # Every text is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(cells(names))
    writer.writerows(map(cells, rows))
    text = stream.getvalue()
    # Excel reads UTF-8 rightly only after a byte-order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace")


def _json_lines(names: Sequence[str], rows: Iterable[Sequence[Value]]) -> bytes:
    def line(row: Sequence[Value]) -> bytes:
        # JSON has no NaN or infinity.
        values = (None if isinstance(value, float) and not math.isfinite(value) else value for value in row)
        text = json.dumps(dict(zip(names, values, strict=True)), ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")

    return b"".join(map(line, rows))


def _parquet(names: Sequence[str], rows: Iterable[Sequence[Value]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(list(map(pyarrow.array, columns)), names=list(names)), stream)
    return stream.getvalue()
