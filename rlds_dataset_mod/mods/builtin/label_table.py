"""A file of new labels: which column is looked up, which holds the label, and what each row says."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.tables import Row, read_table

_LABEL = r"((natural_)?language_)?instructions?|labels?|text|task|language"
_OLD = re.compile(rf"(old|original)(_({_LABEL}))?|from|before")
_NEW = re.compile(rf"new(_({_LABEL}))?|to|after")
_OTHER_HEADING = re.compile(rf"{_LABEL}|(episode_)?id|(file_)?path")
_MAX_TITLE_ROWS = 10


@dataclass(frozen=True)
class LabelTable:
    labels: dict[str, str]  # By the `comparable` form of the value to look up.
    digest: str
    warnings: list[str]


def comparable(text: str) -> str:
    """Without what the eye cannot see: outer spaces, the kind of a space, and how an accent is composed."""
    return unicodedata.normalize("NFC", re.sub(r"\s", " ", text.strip()))


def read_label_table(file: Location, encoding: str | None, match: str | None, key: str | None) -> LabelTable:
    """`match` and `key` are the mod's parameters, which may head the columns."""
    table = read_table(file, encoding, 'save it as UTF-8, or name its encoding, as in encoding="gbk"')
    try:
        labels, blank = _labels(table.rows, _heading(match), _heading(key))
    except RldsModError as error:
        raise RldsModError(f"{file}: {error}.") from None
    warnings = list(table.warnings)
    if blank:
        warnings.append(
            f"{file}: ignoring {counted(len(blank), 'row')} without a new label: {listed(blank, 5)}."
        )
    return LabelTable(labels, table.digest, warnings)


def _heading(cell: str | None) -> str:
    return re.sub(r"\W+", "_", (cell or "").rpartition("/")[2].lower()).strip("_")


def _labels(rows: list[Row], match: str, key: str) -> tuple[dict[str, str], list[str]]:
    header, body = _header_and_body(rows, match, key)
    lookup, label, width = _columns(header, body, match, key)
    labels: dict[str, str] = {}
    places: dict[str, str] = {}
    blank = []
    for row in body:
        cells = [*row.cells, *[None] * width]
        if any(cells[width:]):
            raise _too_many_cells(row)
        value, text = comparable(cells[lookup] or ""), cells[label]
        if text is None:
            blank += [] if value.startswith("#") else [row.where]
        elif re.search("[\ud800-\udfff]", value + text):
            raise RldsModError(f"{row.where} holds half of a Unicode surrogate pair")
        elif labels.setdefault(value, text) != text:
            raise RldsModError(f"{places[value]} and {row.where} give {value!r} different labels")
        else:
            places.setdefault(value, row.where)
    if not labels:
        raise _no_rows()
    return labels, blank


def _header_and_body(rows: list[Row], match: str, key: str) -> tuple[list[str] | None, list[Row]]:
    """A header of other words stays in the body, where it matches nothing: no real row is ever lost."""
    is_first = True
    for position, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        names = list(map(_heading, row.cells))
        known = [
            name
            for name in filter(None, names)
            if name in (match, key) or any(p.fullmatch(name) for p in (_OLD, _NEW, _OTHER_HEADING))
        ]
        starts_as_header = is_first and known and _filled(row) > (1 if known[0] == match else 2)
        if row.is_header or len(known) > 1 or starts_as_header:
            return names, [later for later in rows[position + 1 :] if later.cells != row.cells]
        is_first = is_first and _filled(row) < 2
    return None, rows


def _columns(header: list[str] | None, body: list[Row], match: str, key: str) -> tuple[int, int, int]:
    """The positions of the value to look up and of the new label, and the table's width."""
    if header is None:
        full = [row for row in body if _filled(row) > 1]
        if not full:
            return 0, 1, 2
        first, second, *_ = (position for position, cell in enumerate(full[0].cells) if cell is not None)
        return first, second, second + 1
    used = [
        position
        for position, name in enumerate(header)
        if name or any(row.cells[position : position + 1] not in ([], [None]) for row in body)
    ]
    # pandas writes its row numbers as a first column without a name.
    if len(used) > 2 and not header[used[0]] and _counts_rows(body, used[0]):
        del used[0]

    def named(patterns: Sequence[str | re.Pattern[str]], among: list[int]) -> list[int]:
        hits = ([p for p in among if re.fullmatch(pattern, header[p])] for pattern in patterns if pattern)
        return next(filter(None, hits), [])

    if len(used) < 2:
        raise _no_rows()
    not_new = [position for position in used if not _NEW.fullmatch(header[position])]
    lookup = (named([match or _OLD], used) or not_new or used)[0]
    others = [position for position in used if position != lookup]
    labels = others if len(others) == 1 else named([_NEW, key, _LABEL], others)
    if len(labels) != 1:
        raise RldsModError(
            f"it is unclear which of the columns {listed(header[p] or '(unnamed)' for p in others)} holds "
            "the new label; call that one `new`"
        )
    return lookup, labels[0], used[-1] + 1


def _counts_rows(body: list[Row], position: int) -> bool:
    return all("".join(filter(None, row.cells[position : position + 1])).isdecimal() for row in body)


def _filled(row: Row) -> int:
    return sum(cell is not None for cell in row.cells)


def _no_rows() -> RldsModError:
    return RldsModError("it has no row with both a value to look up and a new label")


def _too_many_cells(row: Row) -> RldsModError:
    return RldsModError(
        f"{row.where} has {_filled(row)} cells, which is too many. Put quotes around a text that holds the "
        "separator; or, for more columns, add a header that calls the label's column `new`"
    )
