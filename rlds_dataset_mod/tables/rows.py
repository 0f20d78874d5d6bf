"""CSV, TSV and JSON text as rows of text cells. Errors lack the file's name."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.tables.formulas import unguard

_SEPARATORS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
OUTER_NAME = "(outer name)"  # Heads the outer names of {"a": {...}, "b": {...}}.
_JSON_SPACE = re.compile(r"\s*")

IsRecord = Callable[[list[str]], bool]


class Row(NamedTuple):
    where: str
    cells: list[str | None]  # None is a blank cell; only JSON can say "the empty text".
    is_header: bool = False  # Where the format says so.

    @property
    def filled(self) -> int:
        return sum(cell is not None for cell in self.cells)

    def cell(self, position: int) -> str | None:
        return self.cells[position] if position < len(self.cells) else None


def read_rows(text: str, name: str, unguards: bool, is_record: IsRecord) -> list[Row]:
    """Without blank rows. `name` is the file's; its ending is a hint. See `read_table` for the rest."""
    suffix = name.lower().rpartition(".")[2]
    if "json" in suffix or (suffix not in ("csv", "tsv") and text.lstrip().startswith(("{", "["))):
        rows = _json_rows(text, suffix in ("jsonl", "ndjson"), is_record)
    else:
        rows = _delimited_rows(text)
        if unguards:
            rows = [Row(row.where, [cell and unguard(cell) for cell in row.cells]) for row in rows]
    return [row for row in rows if row.filled]


def _delimited_rows(text: str) -> list[Row]:
    if hint := _EXCEL_HINT.match(text):
        return _split(text[hint.end() - 1 :], hint[1])
    readings, errors = {}, {}
    for separator in _SEPARATORS:
        try:
            readings[separator] = _split(text, separator)
        except RldsModError as error:
            errors[separator] = error
    scores = {separator: _evenness(rows) for separator, rows in readings.items()}
    best = [separator for separator, score in scores.items() if score == max(scores.values()) > (0, 0)]
    # A stray quote under the real separator must not hand the file to one that a few texts contain.
    for separator in sorted(errors, key=text.count, reverse=True):
        if not best or sum(separator in line for line in text.split("\n")) > scores[best[0]][0]:
            raise errors[separator]
    if len(best) > 1 and best[0] != "\t":
        raise RldsModError(
            f"both {best[0]!r} and {best[1]!r} could separate its columns; add a first line such as "
            f"sep={best[0]}"
        )
    return readings[best[0] if best else ","]


def _split(text: str, separator: str) -> list[Row]:
    try:
        return list(_parse(text, separator, csv.QUOTE_MINIMAL))
    except RldsModError:
        if separator != "\t":
            raise
        return list(_parse(text, separator, csv.QUOTE_NONE))  # Many TSV writers give quotes no meaning.


def _parse(text: str, separator: str, quoting: Any) -> Iterator[Row]:
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Row(f"line {start}", [cell.strip() or None for cell in cells])
            start = reader.line_num + 1
    except csv.Error as error:
        raise RldsModError(f'line {start} has a misplaced or unclosed " ({error})') from None


def _evenness(rows: list[Row]) -> tuple[int, int]:
    """How many rows a separator cuts at all, and how many into the commonest number of cells."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.total(), max(widths.values(), default=0)


class _Pairs(list):
    """A JSON object's pairs: a dict would hide a name that is given twice."""


def _json_rows(text: str, has_one_a_line: bool, is_record: IsRecord) -> list[Row]:
    values = list(_json_values(text))
    content: Any = _unwrapped(values[0], is_record) if len(values) == 1 else values
    is_flat = isinstance(content, _Pairs) and not any(isinstance(value, list) for _, value in content)
    if has_one_a_line and is_flat and is_record([name for name, _ in content]):
        content = [content]
    if isinstance(content, _Pairs):
        if not content or not all(isinstance(value, _Pairs) for _, value in content):
            return [Row(f"entry {n}", _cells(f"entry {n}", pair)) for n, pair in enumerate(content, 1)]
        content = [_Pairs([(OUTER_NAME, name), *fields]) for name, fields in content]
    if not isinstance(content, list) or not all(isinstance(item, list) for item in content):
        raise RldsModError('it should hold {"old": "new", ...}, or a list of pairs or of objects')
    names = list(dict.fromkeys(name for item in content if isinstance(item, _Pairs) for name, _ in item))
    rows = [Row("the names", list(names), is_header=True)]
    for number, item in enumerate(content, 1):
        cells = list(map(dict(item).get, names)) if isinstance(item, _Pairs) else item
        rows.append(Row(f"entry {number}", _cells(f"entry {number}", cells)))
    return rows


def _unwrapped(content: Any, is_record: IsRecord) -> Any:
    """Exports often wrap their table, as in {"version": 2, "labels": [...]} or {"labels": {...}}."""
    nested = [value for _, value in content if isinstance(value, list)] if isinstance(content, _Pairs) else []
    if len(nested) != 1:
        return content
    (inner,) = nested
    if isinstance(inner, _Pairs):
        is_table = len(content) == 1 and len(inner) > 1 and not is_record([name for name, _ in inner])
    else:
        is_table = bool(inner) and all(isinstance(item, list) for item in inner)
    return _unwrapped(inner, is_record) if is_table else content


def _json_values(text: str) -> Iterator[object]:
    """One value, or one a line. Numbers stay as they were written."""
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_int=str, parse_float=str)
    position = 0
    try:
        while (position := _JSON_SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = decoder.raw_decode(text, position)
            yield value
    except (ValueError, RecursionError) as error:
        raise RldsModError(f"it is not valid JSON: {error}") from None


def _cells(where: str, values: Any) -> list[str | None]:
    # NaN is how pandas writes a blank.
    cells = [None if isinstance(value, float) else value for value in values]
    if any(isinstance(cell, list) for cell in cells):
        raise RldsModError(f"{where} holds a list or an object where one text is needed")
    return [json.dumps(cell) if isinstance(cell, bool) else cell for cell in cells]
