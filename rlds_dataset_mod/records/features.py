"""Finds the features of an Example or SequenceExample whose kinds are not known in advance.

example.py reads the wire format, and splits one large record without copying it. This module adds a
shortcut for files of many small records, where parsing each field in Python would be slower than protobuf.
The shortcut copies the values, so it does not suit episodes.
"""

from __future__ import annotations

import re
from collections.abc import Container
from functools import lru_cache

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.example import (
    BYTES_LIST,
    FLOAT_LIST,
    INT64_LIST,
    MALFORMED,
    find_fields,
    iter_fields,
    read_varint,
    split_entry,
)

NO_KIND = 0
# A kind, then packed numbers, one bytes value, or a list of any other number of bytes values.
StoredFeature = tuple[int, bytes | list[bytes]]

_FIRST_FIELD = 0x0A
# What comes before the data in the usual entry: a short key, then one bytes value or one run of numbers.
_match_preamble = re.compile(
    rb"\n(VARINT)\n([\0-\x7f])([^\x12]{0,127})\x12(VARINT)([\n\x12\x1a])(VARINT)\n(VARINT)".replace(
        b"VARINT", rb"[\x80-\xff]{0,4}[\0-\x7f]"
    )
).match


def read_features(payload: bytes, wanted: Container[str] | None = None) -> dict[str, StoredFeature]:
    """An Example's features, or a SequenceExample's context."""
    if payload and payload[0] == _FIRST_FIELD:
        size, start = read_varint(payload, 1)
        if start + size == len(payload):
            return _read_map(payload, start, wanted)
    return _read_map(b"".join(find_fields(memoryview(payload), 1)), 0, wanted)


def read_feature_lists(
    payload: bytes, wanted: Container[str] | None = None
) -> dict[str, list[StoredFeature]]:
    return {
        key: [_read_feature(feature) for feature in find_fields(feature_list, 1)]
        for lists in find_fields(memoryview(payload), 2)
        for key, feature_list in map(split_entry, find_fields(lists, 1))
        if wanted is None or key in wanted
    }


def _read_map(data: bytes, position: int, wanted: Container[str] | None) -> dict[str, StoredFeature]:
    features: dict[str, StoredFeature] = {}
    end = len(data)
    while position < end:
        # The records of a file repeat a few preambles, so looking one up beats parsing its five fields.
        match = _match_preamble(data, position)
        if match and (preamble := _read_preamble(match[0])):
            key, kind, size = preamble
            start = match.end()
            position = start + size
            if wanted is None or key in wanted:
                features[key] = kind, data[start:position]
            continue
        entries, position = _next_entries(data, position)
        for key, feature in map(split_entry, entries):
            if wanted is None or key in wanted:
                features[key] = _read_feature(feature)
    if position > end:
        raise DataError(MALFORMED)
    return features


@lru_cache(maxsize=1 << 14)
def _read_preamble(preamble: bytes) -> tuple[str, int, int] | None:
    """The key, the kind and the size of the data; None unless the data is all the rest of the entry."""
    match = _match_preamble(preamble)
    assert match is not None
    size = read_varint(match[7], 0)[0]
    entry_end = len(preamble) + size
    for length in (1, 4, 6):
        if match.end(length) + read_varint(match[length], 0)[0] != entry_end:
            return None
    if match[2][0] != len(match[3]):
        return None
    try:
        return match[3].decode(), match[5][0] >> 3, size
    except UnicodeDecodeError:
        return None


def _next_entries(data: bytes, position: int) -> tuple[list[memoryview], int]:
    """The entry at `position` and where it ends. After a field that is no entry, all that are left."""
    view = memoryview(data)
    if data[position] != _FIRST_FIELD:
        return find_fields(view[position:], 1), len(data)
    size, start = read_varint(data, position + 1)
    return [view[start : start + size]], start + size


def _read_feature(feature: memoryview) -> StoredFeature:
    kind = NO_KIND
    chunks: list[memoryview] = []
    for number, values in iter_fields(feature):
        if number in (BYTES_LIST, FLOAT_LIST, INT64_LIST):
            # As in protobuf, a later kind replaces an earlier one.
            chunks = (chunks if number == kind else []) + find_fields(values, 1)
            kind = number
    if kind == BYTES_LIST and len(chunks) != 1:
        return kind, [bytes(chunk) for chunk in chunks]
    return kind, b"".join(chunks)
