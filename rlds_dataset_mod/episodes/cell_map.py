"""The one place where a column's values are decoded, edited and encoded, on as many threads as are free."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import xxhash

from rlds_dataset_mod.episodes.cell import Cell

T = TypeVar("T")

# How many threads this process may use now. The engine replaces it in a worker, where the answer grows as
# other workers run out of tasks.
available_threads: Callable[[], int] = lambda: 1  # noqa: E731

# Quicker cells, such as frames that are only copied, cost more to hand to a thread than to do.
_MIN_SECONDS_A_CELL = 3e-4
_MIN_CELLS = 4
_LOOK_AHEAD = 2  # Cells for each thread, which bounds the results that wait in memory.


def map_cells(function: Callable[[Cell], T], cells: Sequence[Cell]) -> Iterator[T]:
    """The results in order. If several cells fail, the error is that of the first.

    `cells` may read a file as it is iterated, so only this thread does that, and never far ahead.
    The cells of a column all have the same edits.
    """
    remaining, last_start = enumerate(cells), len(cells) - _MIN_CELLS
    for position, cell in remaining:
        started = time.perf_counter()
        result = function(cell)
        is_worth_threads = time.perf_counter() - started >= _MIN_SECONDS_A_CELL and position < last_start
        yield result
        if is_worth_threads and available_threads() > 1 and all(edit.is_thread_safe for edit in cell.edits):
            yield from _map_on_threads(function, (cell for _, cell in remaining))


def map_different_cells(function: Callable[[Cell], T], cells: Sequence[Cell]) -> list[T]:
    """Like `map_cells`, but a repeated frame, as from a blank or a slow camera, shares the first's result."""
    if not (isinstance(cells, list) and len(cells) > 1 and cells[0].edits):  # Only a list is in memory.
        return list(map_cells(function, cells))
    lengths = Counter(len(cell.stored) for cell in cells if isinstance(cell.stored, bytes | memoryview))

    def likeness(cell: Cell) -> Hashable:
        stored = cell.stored
        may_repeat = isinstance(stored, bytes | memoryview) and lengths[len(stored)] > 1
        if may_repeat and all(edit.is_pure for edit in cell.edits):
            return xxhash.xxh3_128_digest(stored), id(cell.leaf), cell.shape, cell.edits  # type: ignore[arg-type]
        return id(cell)

    keys = list(map(likeness, cells))
    different: dict[Hashable, Cell] = {}
    for key, cell in zip(keys, cells, strict=True):
        different.setdefault(key, cell)
    results = dict(zip(different, map_cells(function, list(different.values())), strict=True))
    return [results[key] for key in keys]


def _map_on_threads(function: Callable[[Cell], T], cells: Iterator[Cell]) -> Iterator[T]:
    """Takes cells until there are no more, or the number of available threads changes."""
    threads = available_threads()
    pool = ThreadPoolExecutor(threads, "cells")
    pending: deque[Future[T]] = deque()
    try:
        for cell in cells:
            try:
                pending.append(pool.submit(function, cell))
            except RuntimeError as error:  # No room for another thread's stack.
                raise MemoryError(str(error)) from None
            if len(pending) > _LOOK_AHEAD * threads:
                yield pending.popleft().result()
            if available_threads() != threads:
                break
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
