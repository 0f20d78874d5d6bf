"""Exact statistics of more rows than memory holds."""

from __future__ import annotations

import math
import os
from typing import IO

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json

# Octo reads p01 and p99; OpenVLA reads the same numbers as q01 and q99.
_NAMES = ("mean", "std", "min", "max", "p01", "p99", "q01", "q99")
_BLOCK_ROWS = 1 << 20


class SpooledRows:
    """Keeps blocks of rows in `file`, column by column: a quantile needs one whole column, and no more."""

    def __init__(self, file: IO[bytes], width: int) -> None:
        self._file, self._width = file, width
        self._blocks: dict[int, tuple[int, int, np.dtype]] = {}
        self.count = 0

    def add(self, position: int, rows: np.ndarray) -> None:
        """Blocks may come in any order; sums are taken by `position`, so they always round alike."""
        self._blocks[position] = (self._file.seek(0, os.SEEK_END), len(rows), rows.dtype)
        self._file.writelines(column.tobytes() for column in rows.T)
        self.count += len(rows)

    def statistics(self) -> Json:
        columns = [_column_statistics(self._column(number)) for number in range(self._width)]
        return {name: [column[place] for column in columns] for place, name in enumerate(_NAMES)}

    def _column(self, number: int) -> np.ndarray:
        column, filled = np.empty(self.count, np.float64), 0
        for _, (offset, rows, dtype) in sorted(self._blocks.items()):
            self._file.seek(offset + number * rows * dtype.itemsize)
            column[filled : filled + rows] = np.frombuffer(self._file.read(rows * dtype.itemsize), dtype)
            filled += rows
        return column


def zero_statistics(width: int) -> Json:
    return {name: [0.0] * width for name in _NAMES}


def _column_statistics(column: np.ndarray) -> list[float]:
    mean = column.mean()
    # In blocks, because np.std would hold a second copy of the column.
    blocks = (column[start : start + _BLOCK_ROWS] for start in range(0, len(column), _BLOCK_ROWS))
    std = math.sqrt(sum(np.square(block - mean).sum() for block in blocks) / len(column))
    low, high = np.quantile(column, (0.01, 0.99), overwrite_input=True)
    return [float(value) for value in (mean, std, column.min(), column.max(), low, high, low, high)]
