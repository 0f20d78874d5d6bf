"""The lists of episodes and of values that filters read from files."""

from __future__ import annotations

import dataclasses
import json
import re
from contextlib import suppress
from typing import NamedTuple

from rlds_dataset_mod.episodes.identity import NUMBERED_ID
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables import Row, Table, heading, read_table, read_text

# Spreadsheets and pandas write 7 as 007 or 7.0.
_WHOLE_NUMBER = re.compile(r"\s*([-+]?\d{1,20})(\.0*)?\s*")
_HASH = re.compile(r"[0-9a-f]{16}")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")


class IndexList(NamedTuple):
    by_split: dict[str | None, set[int]]  # Under None where the file names no split.
    warnings: list[str]
    ids: frozenset[str] = frozenset()  # Where the file has them, they count in place of its positions.


def whole_number(text: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(match[1]) if match else None


def read_indexes(file: Location) -> IndexList:
    """One index a line, or a table with the column `id`, or with `episode` and perhaps `split`."""
    table = _read_list_or_table(file)
    if with_ids := _read_ids(table):
        return with_ids
    by_split: dict[str | None, set[int]] = {}
    if (rows := table.columns("split", "episode")) is not None:
        for row in rows:
            if row.cells[0] is None:
                raise RldsModError(f"{file}: {row.where} names no split.")
            by_split.setdefault(row.cells[0], set()).add(_index(file, row, row.cells[1]))
    else:
        rows = _column(table, "episode", "an index on each line, or the columns split and episode")
        by_split = {None: {_index(file, row, row.cells[0]) for row in rows}} if rows else {}
    lost_its_ids = bool(by_split and table.header("id") and table.header("origin"))
    warning = (
        f"{file}: no row has an id, so its positions count. They hold only for the dataset that it lists."
    )
    return IndexList(by_split, table.warnings + [warning] * lost_its_ids)


def _read_ids(table: Table) -> IndexList | None:
    """None unless the column `id`, or the only column, holds the ids that this tool gives."""
    rows = table.columns("id") if table.header("id") else [row for row in table.rows if len(row.cells) == 1]
    cells = {row.where: (row.cells[0] or "").strip().lower() for row in rows or ()}
    others = [cell for cell in cells.values() if not NUMBERED_ID.fullmatch(cell)]
    # Of a user's own 16-digit hashes, a quarter look like ids.
    if len(others) == len(cells) or (table.header("episode") and any(map(_HASH.fullmatch, others))):
        return None
    for where, cell in cells.items():
        if cell and not NUMBERED_ID.fullmatch(cell):
            raise RldsModError(f"{table.file}: {where} has {cell!r} where an episode's id is needed.")
    # A position may be that of another dataset, so it cannot stand in for an id.
    blank = [where for where, cell in cells.items() if not cell]
    warning = (
        f"{table.file}: rows without an id are ignored: {listed(blank, 5)}. A damaged episode has none, "
        "and --on_error=skip leaves it out."
    )
    return IndexList({}, table.warnings + [warning] * bool(blank), frozenset(filter(None, cells.values())))


def read_values(file: Location, key: str) -> tuple[list[str], list[str]]:
    """One value a line, or a table's column that is named like `key`. Also returns warnings."""
    if not file.name.lower().endswith(_TABLE_SUFFIXES):  # Instructions hold commas and quotes.
        return [line for line in read_text(file).split("\n") if line.strip()], []
    table = _read_list_or_table(file)
    expected = f"one column, or a column headed {heading(key)}, with quotes around a text that holds , ; or |"
    rows = _column(table, key, expected)
    return [row.cells[0] for row in rows if row.cells[0] is not None], table.warnings


def _read_list_or_table(file: Location) -> Table:
    """A flat JSON list, or whole numbers on one line, become a table of one column."""
    if file.name.lower().endswith(".json"):
        with suppress(ValueError, RecursionError):  # `read_table` says what is wrong with the file.
            items = json.loads(read_text(file), parse_int=str, parse_float=str)
            if isinstance(items, list) and all(isinstance(item, str) for item in items):
                return Table(file, [Row(f"entry {n}", [item]) for n, item in enumerate(items, 1)], "", [])
    table = read_table(file)
    if len(table.rows) == 1 and all(whole_number(cell or "0") is not None for cell in table.rows[0].cells):
        rows = [Row(table.rows[0].where, [cell]) for cell in table.rows[0].cells if cell]
        return dataclasses.replace(table, rows=rows)
    return table


def _column(table: Table, name: str, expected: str) -> list[Row]:
    header = table.header(name)
    if header is None or len(header.cells) == 1:
        for row in table.rows:
            if any(cell is not None for cell in row.cells[1:]):
                raise RldsModError(
                    f"{table.file}: {row.where} has several columns. The file needs {expected}."
                )
    rows = table.columns(name)
    return [row for row in table.rows if not row.is_header] if rows is None else rows


def _index(file: Location, row: Row, cell: str | None) -> int:
    index = whole_number(cell or "")
    if index is None or index < 0:
        raise RldsModError(f"{file}: {row.where} has {cell or ''!r} where an episode's index is needed.")
    return index
