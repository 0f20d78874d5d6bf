"""A file of new labels: which column is looked up, which holds the label, and what each row says."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables import Row, Table, heading, read_table
from rlds_dataset_mod.tables.rows import OUTER_NAME

_LABEL = r"((natural_)?language_)?instructions?|labels?|text|task|language"
_OLD = rf"(old|original)(_({_LABEL}))?|from|before"
_NEW = rf"new(_({_LABEL}))?|to|after"
_KNOWN_HEADING = re.compile(rf"{_OLD}|{_NEW}|{_LABEL}|(episode_)?id|(file_)?path")
_MAX_TITLE_ROWS = 10


@dataclass(frozen=True)
class LabelTable:
    labels: dict[str, str]  # By the `comparable` form of the value to look up.
    above_header: set[str]  # The values that only rows above the header give.
    digest: str
    choice: str  # Which columns are used.
    warnings: list[str]

    def labels_below_header(self) -> dict[str, str]:
        """Those that release 0.1.0 read."""
        return {value: label for value, label in self.labels.items() if value not in self.above_header}


class _Columns(NamedTuple):
    lookup: int
    label: int
    width: int
    rivals: tuple[int, ...] = ()  # Other columns that could be meant for the label.


def comparable(text: str) -> str:
    """Without what the eye cannot see: outer spaces, the kind of a space, and how an accent is composed."""
    return unicodedata.normalize("NFC", re.sub(r"\s", " ", text.strip()))


def read_label_table(
    file: Location, encoding: str | None, match: str | None, key: str | None, column: str | None = None
) -> LabelTable:
    """`match`, `key` and `column` are the mod's parameters, which may head the columns."""
    given = heading(match), heading(key), heading(column)

    def is_record(names: list[str]) -> bool:
        known = _known_headings(names, given)
        return len(known) > 1 or heading(column) in known

    cure = 'save it as UTF-8, or name its encoding, as in encoding="gbk"'
    table = read_table(file, encoding, cure, unguards=False, is_record=is_record)
    try:
        return _label_table(table, heading(match), heading(key), column)
    except RldsModError as error:
        raise RldsModError(f"{file}: {error}.") from None


def _label_table(table: Table, match: str, key: str, column: str | None) -> LabelTable:
    header = _header(table.rows, match, key, heading(column))
    body, above, warnings = table.rows, [], []
    if header is None:
        if column is not None:
            raise RldsModError(f"it has no header with a column {column!r}")
        columns = _first_two_columns(body)
        choice = f"looking up column {columns.lookup + 1} and taking labels from column {columns.label + 1}"
    else:
        start = body.index(header)
        above = [row for row in body[:start] if row.filled > 1]  # A title fills one cell.
        body = [row for row in body[start + 1 :] if row.cells != header.cells]  # Joined files repeat it.
        columns = _named_columns(header, body, match, key, column)
        choice = (
            f"looking up {_name(header, columns.lookup)} and taking labels from "
            f"{_name(header, columns.label)}" + f" (the header is {header.where})" * (not header.is_header)
        )
        if columns.rivals:
            warnings.append(
                f"taking the new labels from {_name(header, columns.label)}, not from "
                f"{listed(_name(header, rival) for rival in columns.rivals)}; choose with column="
            )
        # What looks like the header of two columns may be one more row of a table that has none.
        if above and (columns != (0, 1, 2, ()) or any(any(row.cells[2:]) for row in above)):
            warnings.append(f"ignoring {listed(row.where for row in above)}, above the header")
            above = []
    labels = _labels([*above, *body], columns)
    unlabelled = (row for row in body if row.cell(columns.label) is None)
    if blank := [row.where for row in unlabelled if not (row.cell(columns.lookup) or "").startswith("#")]:
        warnings.append(f"ignoring {counted(len(blank), 'row')} without a new label: {listed(blank, 5)}")
    only_above = labels.keys() - _labels(body, columns).keys() if above else set()
    if not labels:
        raise _no_rows()
    warnings = [*table.warnings, *(f"{table.file}: {warning}." for warning in warnings)]
    return LabelTable(labels, only_above, table.digest, f"in {table.file.name}, {choice}.", warnings)


def _labels(rows: list[Row], columns: _Columns) -> dict[str, str]:
    labels: dict[str, str] = {}
    places: dict[str, str] = {}
    for row in rows:
        if any(row.cells[columns.width :]):
            raise RldsModError(
                f"{row.where} has {row.filled} cells, which is too many. Put quotes around a text that holds "
                "the separator; or, for more columns, add a header that calls the label's column `new`"
            )
        value, text = comparable(row.cell(columns.lookup) or ""), row.cell(columns.label)
        if text is None:
            continue
        if re.search("[\ud800-\udfff]", value + text):
            raise RldsModError(f"{row.where} holds half of a Unicode surrogate pair")
        if labels.setdefault(value, text) != text:
            raise RldsModError(f"{places[value]} and {row.where} give {value!r} different labels")
        places.setdefault(value, row.where)
    return labels


def _header(rows: list[Row], match: str, key: str, column: str) -> Row | None:
    """A header in unknown words stays among the rows, where it matches nothing and is reported."""
    is_first = True
    for row in rows[:_MAX_TITLE_ROWS]:
        known = _known_headings(row.cells, (match, key, column))
        # One known word is enough in the first full row, unless that could be a pair of texts.
        starts_as_header = is_first and known and row.filled > (1 if known[0] == match else 2)
        if row.is_header or len(known) > 1 or starts_as_header or column in known:
            return row
        is_first = is_first and row.filled < 2
    return None


def _known_headings(cells: Iterable[str | None], given: tuple[str, ...]) -> list[str]:
    names = filter(None, map(heading, cells))
    return [name for name in names if name in given or _KNOWN_HEADING.fullmatch(name)]


def _first_two_columns(rows: list[Row]) -> _Columns:
    cells = next((row.cells for row in rows if row.filled > 1), ["", ""])
    first, second, *_ = (position for position, cell in enumerate(cells) if cell is not None)
    return _Columns(first, second, second + 1)


def _named_columns(header: Row, body: list[Row], match: str, key: str, column: str | None) -> _Columns:
    names = list(map(heading, header.cells))
    used = [p for p, name in enumerate(names) if name or any(row.cell(p) is not None for row in body)]
    # pandas writes its row numbers as a first column without a name, or as the outer names in JSON.
    is_unnamed = len(used) > 2 and (
        not names[used[0]] or (header.cells[used[0]] == OUTER_NAME and not (match and column))
    )
    if is_unnamed and all((row.cell(used[0]) or "").isdecimal() for row in body):
        del used[0]
    if len(used) < 2:
        raise _no_rows()

    def named(pattern: str, among: list[int]) -> list[int]:
        return [position for position in among if pattern and re.fullmatch(pattern, names[position])]

    if column is None:
        marked = named(_NEW, used)
    elif not (marked := [p for p in used if header.cells[p] == column] or named(heading(column), used)):
        known = list(filter(None, header.cells))
        raise RldsModError(f"it has no column {column!r}.{suggestion(column, known)} It has: {listed(known)}")
    unmarked = [position for position in used if position not in marked] or used
    lookup = (named(match or _OLD, used if column is None else unmarked) or unmarked)[0]
    others = [position for position in used if position != lookup]
    marked = [position for position in marked if position != lookup]
    labels = others if len(others) == 1 else marked or named(key, others) or named(_LABEL, others)
    if len(labels) != 1:
        raise RldsModError(
            f"it is unclear which of the columns {listed(_name(header, p) for p in others)} holds the new "
            "label; choose with column="
        )
    rivals = [] if marked else [p for p in others if p not in labels and p not in named(_OLD, others)]
    return _Columns(lookup, labels[0], used[-1] + 1, tuple(rivals))


def _name(header: Row, position: int) -> str:
    return repr(header.cells[position]) if header.cells[position] else f"column {position + 1}"


def _no_rows() -> RldsModError:
    return RldsModError("it has no row with both a value to look up and a new label")
