"""The one place where a column's values are decoded, edited and encoded, on as many threads as are free."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
    """The results in order. If several cells fail, the error is that of the first."""
    remaining = deque(cells)
    may_use_threads = all(edit.is_thread_safe for cell in cells for edit in cell.edits)
    while remaining:
        started = time.perf_counter()
        result = function(remaining.popleft())
        is_slow = time.perf_counter() - started >= _MIN_SECONDS_A_CELL
        yield result
        if may_use_threads and is_slow and len(remaining) >= _MIN_CELLS and available_threads() > 1:
            yield from _map_on_threads(function, remaining)


def _map_on_threads(function: Callable[[Cell], T], remaining: deque[Cell]) -> Iterator[T]:
    """Takes cells from `remaining` until there are none, or the number of available threads changes."""
    threads = available_threads()
    pool = ThreadPoolExecutor(threads, "cells")
    pending: deque[Future[T]] = deque()
    try:
        while remaining and available_threads() == threads:
            try:
                pending.append(pool.submit(function, remaining.popleft()))
            except RuntimeError as error:  # No room for another thread's stack.
                raise MemoryError(str(error)) from None
            if len(pending) > _LOOK_AHEAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
