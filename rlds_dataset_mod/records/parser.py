"""Turns records into the dicts that a `description` asks for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rlds_dataset_mod.errors import DataError, RldsModError, listed, suggestion
from rlds_dataset_mod.records.example import (
    BYTES_LIST,
    FLOAT_LIST,
    INT64_LIST,
    MALFORMED,
    read_varint,
    unpack_ints,
)
from rlds_dataset_mod.records.features import NO_KIND, read_feature_lists, read_features
from rlds_dataset_mod.records.files import NumberedRecord

Description = Iterable[str] | Mapping[str, str] | None

KINDS = {"byte": BYTES_LIST, "float": FLOAT_LIST, "int": INT64_LIST}
TYPE_NAMES = {kind: name for name, kind in KINDS.items()}
# Enough records to spread the fixed cost of NumPy's calls, and few enough bytes to stay in the CPU's cache.
_BATCH_RECORDS = 256
_BATCH_BYTES = 1 << 19
# Up to here a loop beats NumPy, as for the labels in a batch of images.
_FEW_BYTES = 256
_UINT64_MAX = 2**64 - 1


class MissingKeyError(RldsModError, KeyError):
    """A KeyError too, since that is what code written for the `tfrecord` package catches."""

    __str__ = RldsModError.__str__


class WrongTypeError(RldsModError, TypeError):
    """A TypeError too, for the same reason."""


def kind_named(type_name: str, key: str) -> int:
    if not isinstance(type_name, str) or type_name not in KINDS:
        raise ValueError(f"The type of {key!r} must be 'byte', 'int' or 'float', not {type_name!r}.")
    return KINDS[type_name]


def missing_key(key: str, present: Iterable[str]) -> MissingKeyError:
    keys = sorted(present)
    meant = next((full for full in keys if full.endswith(f"/{key}")), key)
    return MissingKeyError(
        f"there is no feature {key!r}; the record has: {listed(keys)}.{suggestion(meant, keys)}"
    )


def located(error: RldsModError, record: NumberedRecord) -> RldsModError:
    name, number, _ = record
    return type(error)(f"{name}: record {number}: {error}")


class Parser:
    """Parses Examples, or SequenceExamples if `sequence_description` is not None."""

    def __init__(self, description: Description, sequence_description: Description) -> None:
        self.features = _declared_kinds(description)
        self.feature_lists = _declared_kinds(sequence_description)
        self.reads_sequences = sequence_description is not None

    def parse(self, records: Iterable[NumberedRecord]) -> Iterator[Any]:
        for batch in _batches(records):
            try:
                parsed = self._parse_together([payload for _, _, payload in batch])
            except RldsModError:
                # One at a time, to deliver what comes before the bad record and to name it.
                yield from map(self._parse_alone, batch)
            else:
                yield from parsed

    def _parse_alone(self, record: NumberedRecord) -> Any:
        try:
            return self._parse_together([record[2]])[0]
        except RldsModError as error:
            raise located(error, record) from None

    def _parse_together(self, payloads: list[bytes]) -> list[Any]:
        examples = _read_all(read_features, payloads, self.features)
        slots = defaultdict(list)
        for example in examples:
            for key, (kind, _) in example.items():
                slots[key, kind].append(example)
        for (key, kind), holders in slots.items():
            stored = [holder[key][1] for holder in holders]
            for holder, value in zip(holders, _decode(key, kind, stored, self.features), strict=True):
                holder[key] = value
        if not self.reads_sequences:
            return examples
        sequences = _read_all(read_feature_lists, payloads, self.feature_lists)
        steps_at = defaultdict(list)
        for sequence in sequences:
            for key, steps in sequence.items():
                for position, (kind, _) in enumerate(steps):
                    steps_at[key, kind].append((steps, position))
        for (key, kind), places in steps_at.items():
            values = _decode(
                key, kind, [steps[position][1] for steps, position in places], self.feature_lists
            )
            for (steps, position), value in zip(places, values, strict=True):
                steps[position] = value
        return list(zip(examples, sequences, strict=True))


def _declared_kinds(description: Description) -> dict[str, int] | None:
    """The kind of each wanted key (NO_KIND for any kind), or None for every key."""
    if isinstance(description, str):
        return {description: NO_KIND}
    if isinstance(description, Mapping):
        return {key: kind_named(name, key) if name else NO_KIND for key, name in description.items()} or None
    return dict.fromkeys(description or (), NO_KIND) or None


def _batches(records: Iterable[NumberedRecord]) -> Iterator[list[NumberedRecord]]:
    batch: list[NumberedRecord] = []
    size = 0
    try:
        for record in records:
            batch.append(record)
            size += len(record[2])
            if size >= _BATCH_BYTES or len(batch) == _BATCH_RECORDS:
                yield batch
                batch, size = [], 0
    except DataError:
        yield batch  # The records before the damage are sound.
        raise
    yield batch


def _read_all(
    read: Callable[..., dict[str, Any]], payloads: list[bytes], wanted: dict[str, int] | None
) -> list[dict[str, Any]]:
    found = [read(payload, wanted) for payload in payloads]
    if wanted:
        for payload, features in zip(payloads, found, strict=True):
            if len(features) < len(wanted):
                raise missing_key(next(key for key in wanted if key not in features), read(payload))
    return found


def _decode(key: str, kind: int, stored: list[Any], declared: dict[str, int] | None) -> Sequence[Any]:
    """The values of one key in many records. Numbers are decoded in one array, and each gets its slice."""
    expected = declared[key] if declared else NO_KIND
    if kind == NO_KIND and expected in (NO_KIND, BYTES_LIST):
        return [[] for _ in stored]
    if kind and expected and kind != expected:
        raise WrongTypeError(f"{key!r} is of type {TYPE_NAMES[kind]!r}, not {TYPE_NAMES[expected]!r}.")
    if kind == BYTES_LIST:
        return stored
    packed = bytearray().join(stored)
    byte_ends = [0, *accumulate(map(len, stored))]
    unpack = _unpack_floats if (kind or expected) == FLOAT_LIST else _unpack_ints
    values, ends = unpack(packed, byte_ends)
    return [values[start:end] for start, end in pairwise(ends)]


def _unpack_floats(packed: bytearray, byte_ends: list[int]) -> tuple[np.ndarray, list[int]]:
    if any(end % 4 for end in byte_ends):
        raise DataError(MALFORMED)
    return np.frombuffer(packed, "<f4"), [end // 4 for end in byte_ends]


def _unpack_ints(packed: bytearray, byte_ends: list[int]) -> tuple[np.ndarray, list[int]]:
    if packed.isascii():  # Every integer is one byte.
        return np.frombuffer(packed, np.uint8).astype(np.int64), byte_ends
    if any(end and packed[end - 1] >= 0x80 for end in byte_ends):
        raise DataError(MALFORMED)
    if len(packed) > _FEW_BYTES:
        last_bytes = np.flatnonzero(np.frombuffer(packed, np.uint8) < 0x80)
        return unpack_ints(memoryview(packed)), last_bytes.searchsorted(byte_ends).tolist()
    values, ends, position = [], [], 0
    for end in byte_ends:
        while position < end:
            value, position = read_varint(packed, position)
            values.append(value & _UINT64_MAX)
        ends.append(len(values))
    return np.array(values, np.uint64).view(np.int64), ends
