"""tf.Example on the wire.

An episode can be a gigabyte, and protobuf would copy all of it to parse it and again to write it.
Here a feature stays a view of the record until someone asks for its values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.framing import Buffer

# Field numbers in the Feature message.
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3
_KIND_NAMES = {BYTES_LIST: "bytes", FLOAT_LIST: "floats", INT64_LIST: "integers"}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST_FIELD, _SECOND_FIELD = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED
_MAX_VARINT_BYTES = 10
MALFORMED = "the record is not a valid tf.Example"


def split_example(payload: Buffer) -> dict[str, memoryview]:
    """Each key's serialized Feature."""
    features: dict[str, memoryview] = {}
    for feature_map in find_fields(memoryview(payload), 1):
        rest = _split_usual_entries(feature_map, features)
        if rest < len(feature_map):
            features.update(map(split_entry, find_fields(feature_map[rest:], 1)))
    return features


def _split_usual_entries(feature_map: memoryview, features: dict[str, memoryview]) -> int:
    """Adds the entries that are laid out as every writer does, a short key and then its value.

    Returns where they end. This is most of the cost of a small record, so it calls little.
    """
    position, end = 0, len(feature_map)
    with suppress(IndexError, UnicodeDecodeError):
        while position < end and feature_map[position] == _FIRST_FIELD:
            length, start = feature_map[position + 1], position + 2
            if length >= 0x80:
                length, start = read_varint(feature_map, position + 1)
            key_length, entry_end = feature_map[start + 1], start + length
            key_end = start + 2 + key_length
            if (
                feature_map[start] != _FIRST_FIELD
                or key_length >= 0x80
                or feature_map[key_end] != _SECOND_FIELD
            ):
                break
            value_length, value_start = feature_map[key_end + 1], key_end + 2
            if value_length >= 0x80 and key_end < entry_end:
                value_length, value_start = read_varint(feature_map, key_end + 1)
            if not value_start + value_length == entry_end <= end:
                break
            features[str(feature_map[start + 2 : key_end], "utf-8")] = feature_map[value_start:entry_end]
            position = entry_end
    return position


def split_entry(entry: memoryview) -> tuple[str, memoryview]:
    """The key and the serialized value of one entry of a map."""
    fields = dict(iter_fields(entry))
    try:
        return str(fields.get(1, b""), "utf-8"), fields.get(2, entry[:0])
    except UnicodeDecodeError:
        raise DataError(MALFORMED) from None


def join_example(features: Mapping[str, Sequence[Buffer]]) -> list[Buffer]:
    """The pieces of an Example, from the pieces of each key's Feature."""
    return delimited(1, join_map(features))


def join_map(values: Mapping[str, Sequence[Buffer]]) -> list[Buffer]:
    entries: list[Buffer] = []
    for key, value in values.items():
        name, length = key.encode(), sum(map(len, value))
        head = b"\n%b%b\x12%b" % (_varint(len(name)), name, _varint(length))
        entries += (b"\n" + _varint(len(head) + length) + head, *value)
    return entries


def decode_bytes(feature: memoryview) -> list[memoryview]:
    return _list_chunks(feature, BYTES_LIST)


def decode_floats(feature: memoryview) -> np.ndarray:
    """A read-only float32 array."""
    packed = _packed(feature, FLOAT_LIST)
    if len(packed) % 4:
        raise DataError(MALFORMED)
    return np.frombuffer(packed, "<f4")


def decode_ints(feature: memoryview) -> np.ndarray:
    return unpack_ints(_packed(feature, INT64_LIST))


def unpack_ints(varints: Buffer) -> np.ndarray:
    octets = np.frombuffer(varints, np.uint8)
    if bytes(varints).isascii():
        return octets.astype(np.int64)
    is_last = octets < 0x80
    ends = np.flatnonzero(is_last)
    lengths = np.diff(ends, prepend=-1)
    if not is_last[-1] or lengths.max() > _MAX_VARINT_BYTES:
        raise DataError(MALFORMED)
    # A varint's last byte is its most significant, so fold from there towards its first.
    values = octets[ends].astype(np.uint64)
    for back in range(1, lengths.max()):
        folded = (values << np.uint64(7)) | (octets.take(ends - back, mode="clip") & 0x7F)
        values = np.where(lengths > back, folded, values)
    return values.view(np.int64)


def encode_bytes(values: Iterable[Buffer]) -> list[Buffer]:
    pieces: list[Buffer] = []
    for value in values:
        pieces += (b"\n" + _varint(len(value)), value)
    return delimited(BYTES_LIST, pieces)


def encode_floats(values: np.ndarray) -> list[Buffer]:
    return _packed_feature(FLOAT_LIST, values.astype("<f4", copy=False).tobytes())


def encode_ints(values: np.ndarray) -> list[Buffer]:
    unsigned: np.ndarray = values.reshape(-1).astype(np.uint8 if values.dtype == np.uint8 else np.uint64)
    width = len(_varint(int(unsigned.max(initial=0))))
    octets = np.empty((len(unsigned), width), np.uint8)
    used = np.ones(octets.shape, bool)
    for position in range(width):
        octets[:, position] = unsigned.astype(np.uint8) & 0x7F
        unsigned = unsigned >> unsigned.dtype.type(7)
        if position + 1 < width:
            used[:, position + 1] = continues = unsigned != 0
            octets[:, position] |= continues.view(np.uint8) << 7
    return _packed_feature(INT64_LIST, octets[used].tobytes())


def delimited(number: int, pieces: Sequence[Buffer]) -> list[Buffer]:
    """`pieces` as one length-delimited field."""
    return [_varint(number << 3 | _DELIMITED) + _varint(sum(map(len, pieces))), *pieces]


def iter_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and the bytes of its value."""
    position, end = 0, len(message)
    while position < end:
        tag, position = read_varint(message, position)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            length, position = read_varint(message, position)
        elif wire_type == _VARINT:
            length = read_varint(message, position)[1] - position
        elif wire_type in (_FIXED32, _FIXED64):
            length = 4 if wire_type == _FIXED32 else 8
        else:
            raise DataError(MALFORMED)
        if position + length > end or tag < 8:
            raise DataError(MALFORMED)
        yield tag >> 3, message[position : position + length]
        position += length


def find_fields(message: memoryview, wanted: int) -> list[memoryview]:
    found: list[memoryview] = []
    position, end, tag = 0, len(message), wanted << 3 | _DELIMITED
    # Usually there are no other fields. A column has one for each frame, so their lengths are read inline.
    while position + 1 < end and message[position] == tag < 0x80:
        length, start = message[position + 1], position + 2
        if length >= 0x80:
            if start + 1 >= end or message[start] & message[start + 1] >= 0x80:
                length, start = read_varint(message, position + 1)
            elif (second := message[start]) < 0x80:
                length, start = length & 0x7F | second << 7, start + 1
            else:
                length, start = length & 0x7F | (second & 0x7F) << 7 | message[start + 1] << 14, start + 2
        position = start + length
        if position > end:
            raise DataError(MALFORMED)
        found.append(message[start:position])
    if position < end:
        found += (value for number, value in iter_fields(message[position:]) if number == wanted)
    return found


def _list_chunks(feature: memoryview, kind: int) -> list[memoryview]:
    chunks = []
    for number, values in iter_fields(feature):
        if number == kind:
            chunks += find_fields(values, 1)
        elif number in _KIND_NAMES and len(values):
            raise DataError(f"it holds {_KIND_NAMES[number]} where {_KIND_NAMES[kind]} are declared")
    return chunks


def _packed(feature: memoryview, kind: int) -> Buffer:
    # Numbers written one to a field, end to end, are the packed form.
    chunks = _list_chunks(feature, kind)
    return chunks[0] if len(chunks) == 1 else b"".join(chunks)


def _packed_feature(kind: int, packed: bytes) -> list[Buffer]:
    return delimited(kind, delimited(1, [packed]) if packed else [])


def read_varint(message: Buffer | bytearray, position: int) -> tuple[int, int]:
    try:
        value = message[position]
        if value < 0x80:
            return value, position + 1
        value &= 0x7F
        if (octet := message[position + 1]) < 0x80:
            return value | octet << 7, position + 2
        for shift in range(7, 7 * _MAX_VARINT_BYTES, 7):
            position += 1
            octet = message[position]
            value |= (octet & 0x7F) << shift
            if octet < 0x80:
                return value, position + 1
    except IndexError:
        pass
    raise DataError(MALFORMED)


def _varint(value: int) -> bytes:
    if value < 0x80:
        return value.to_bytes(1, "little")
    octets = bytearray()
    while value >= 0x80:
        octets.append(value & 0x7F | 0x80)
        value >>= 7
    octets.append(value)
    return bytes(octets)
