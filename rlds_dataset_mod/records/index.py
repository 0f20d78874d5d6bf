"""Index files: one line of "<offset> <length>" for each record, its framing counted."""

from __future__ import annotations

import io
from collections.abc import Iterable

import numpy as np

from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.records.framing import FRAMING_BYTES, ByteSink

REINDEX = "Write it again with `rlds-mod index`."


def write_index(sink: ByteSink, record_ends: Iterable[int]) -> int:
    """Returns the number of records."""
    offset = count = 0
    for end in record_ends:
        sink.write(b"%d %d\n" % (offset, end - offset))
        offset, count = end, count + 1
    return count


def read_index(path: str) -> np.ndarray:
    """The offset of each record, then that of the end of the last."""
    from charset_normalizer import from_path

    not_an_index = DataError(f'{path} is not an index: each line must be "<offset> <length>". {REINDEX}')
    if (match := from_path(path, cp_isolation=["utf_8", "utf_16", "utf_32"]).best()) is None:
        raise not_an_index
    if not (text := str(match).strip()):
        return np.zeros(1, np.int64)
    try:
        offsets, lengths = np.loadtxt(io.StringIO(text, newline=None), np.int64, ndmin=2).T
    except ValueError:
        raise not_an_index from None
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    wrong = np.flatnonzero((offsets != bounds[:-1]) | (lengths < FRAMING_BYTES))
    if len(wrong):
        raise DataError(
            f'{path}: entry {wrong[0] + 1}, "{offsets[wrong[0]]} {lengths[wrong[0]]}", is not a record '
            f"that starts at offset {bounds[wrong[0]]}. An index lists every record, in order. {REINDEX}"
        )
    return bounds
