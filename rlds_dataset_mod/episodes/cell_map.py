"""The one place where a column's values are decoded, edited and encoded, cell by cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rlds_dataset_mod.episodes.cell import Cell

T = TypeVar("T")

# How many threads this process may use now. The engine replaces it in a worker, where the answer grows as
# other workers run out of tasks.
available_threads: Callable[[], int] = lambda: 1  # noqa: E731


def map_cells(function: Callable[[Cell], T], cells: Sequence[Cell]) -> Iterator[T]:
    """The results in order."""
    return map(function, cells)
