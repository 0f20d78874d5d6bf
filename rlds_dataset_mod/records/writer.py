"""Writes Examples and SequenceExamples from Python values."""

from __future__ import annotations

import operator
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlds_dataset_mod.records.example import (
    BYTES_LIST,
    FLOAT_LIST,
    delimited,
    encode_bytes,
    encode_floats,
    encode_ints,
    join_example,
    join_map,
)
from rlds_dataset_mod.records.files import PathLike
from rlds_dataset_mod.records.framing import Buffer, write_record
from rlds_dataset_mod.records.parser import kind_named
from rlds_dataset_mod.records.pending import PendingFile

Datum = Mapping[str, tuple[object, str]]
SequenceDatum = Mapping[str, tuple[Iterable[object], str]]

_TEXT_OR_BYTES = (str, bytes, bytearray, memoryview)


class TFRecordWriter:
    """The file appears at `close()`, or when a `with` block ends without an error."""

    def __init__(self, data_path: PathLike) -> None:
        self._output = PendingFile(os.path.expanduser(data_path))
        weakref.finalize(self, _warn_if_open, self._output, os.getpid())

    def __enter__(self) -> TFRecordWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._output.__exit__(error_type)

    def write(self, datum: Datum, sequence_datum: SequenceDatum | None = None) -> None:
        """Each key maps to `(value, "byte" | "int" | "float")`; in `sequence_datum`, to a value a step."""
        pieces = _serialize(datum, sequence_datum)
        try:
            write_record(self._output.file, pieces)
        except OSError:  # Half a record may be in the file.
            self._output.discard()
            raise

    def close(self) -> None:
        self._output.publish()

    @staticmethod
    def serialize_tf_example(datum: Datum) -> bytes:
        """The Example that `write` would store."""
        return b"".join(_serialize(datum, None))

    @staticmethod
    def serialize_tf_sequence_example(context_datum: Datum, features_datum: SequenceDatum) -> bytes:
        """The SequenceExample that `write` would store."""
        return b"".join(_serialize(context_datum, features_datum))


def _serialize(datum: Datum, sequence_datum: SequenceDatum | None) -> list[Buffer]:
    pieces = join_example({key: _encode(key, *_typed(key, pair)) for key, pair in datum.items()})
    if sequence_datum is not None:
        lists = {key: _encode_steps(key, *_typed(key, pair)) for key, pair in sequence_datum.items()}
        pieces += delimited(2, join_map(lists))
    return pieces


def _warn_if_open(output: PendingFile, owner: int) -> None:
    # A crash looks the same as a forgotten close(), so the records are neither published nor thrown away.
    if not output.file.closed and os.getpid() == owner:
        output.file.close()
        message = f"The writer of {output.path} was never closed. What it wrote is in {output.temporary}."
        warnings.warn(message, stacklevel=1)


def _typed(key: str, pair: tuple[Any, str]) -> tuple[Any, int]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{key!r} needs a pair such as (3, 'int'), not {type(pair).__name__}.")
    return pair[0], kind_named(pair[1], key)


def _encode_steps(key: str, steps: Iterable[object], kind: int) -> list[Buffer]:
    if isinstance(steps, _TEXT_OR_BYTES) or not isinstance(steps, Iterable):
        raise TypeError(f"{key!r} needs a list of steps, not {type(steps).__name__}.")
    return [piece for step in steps for piece in delimited(1, _encode(key, step, kind))]


def _encode(key: str, value: Any, kind: int) -> list[Buffer]:
    try:
        if kind == BYTES_LIST:
            is_one = isinstance(value, _TEXT_OR_BYTES) or not isinstance(value, Iterable)
            return encode_bytes(map(_as_bytes, [value] if is_one else value))
        numbers = np.asarray(value)
        if numbers.dtype.kind not in "biufO":
            raise TypeError("it is not made of numbers")
        if kind == FLOAT_LIST:
            if numbers.dtype.kind == "O":  # NumPy would turn None into NaN.
                numbers = np.array([float(number) for number in numbers.flat])
            return encode_floats(numbers)
        if not np.can_cast(numbers.dtype, np.int64):
            # Through Python's integers, which refuse fractions and overflow where NumPy would not.
            numbers = np.array([operator.index(n) for n in np.asarray(value, object).flat], np.int64)
        return encode_ints(numbers)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"The value of {key!r} does not fit its type: {error}.") from None


def _as_bytes(value: object) -> bytes:
    if not isinstance(value, _TEXT_OR_BYTES):
        raise TypeError(f"{type(value).__name__} is not bytes or str")
    return value.encode() if isinstance(value, str) else bytes(value)
