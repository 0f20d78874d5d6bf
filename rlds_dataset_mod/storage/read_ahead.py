"""A seekable stream over range requests, which fetches while its reader works."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from rlds_dataset_mod.storage.background import in_background

# Blocks start small, so that work starts early, and double.
FIRST_BLOCK_BYTES, BLOCK_BYTES = 1 << 20, 8 << 20
# The window grows to the largest read, so that the next episode arrives while this one is converted.
WINDOW_BYTES, MAX_WINDOW_BYTES = 32 << 20, 256 << 20
_PARALLEL_FETCHES = 4


class _Block(NamedTuple):
    start: int
    end: int
    data: Future[bytes]


class ReadAhead(io.BufferedIOBase):
    """`fetch(start, end)` must return exactly those bytes, or raise."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, read_ahead_to: int) -> None:
        self._fetch, self._size, self._limit = fetch, size, min(read_ahead_to, size)
        self._position = 0
        self._blocks: deque[_Block] = deque()  # End to end, from the one that holds the position.
        self._block_bytes, self._window_bytes = FIRST_BLOCK_BYTES, WINDOW_BYTES

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        if self.closed:
            raise ValueError("read of closed file")
        end = self._size if size is None or size < 0 else min(self._position + size, self._size)
        self._window_bytes = max(self._window_bytes, min(end - self._position, MAX_WINDOW_BYTES))
        result = io.BytesIO()  # Joining pieces would hold a large record twice.
        while self._position < end:
            self._position += result.write(self._piece(end))
        return result.getvalue()

    def close(self) -> None:
        self._drop_blocks()
        super().close()

    def _piece(self, end: int) -> bytes | memoryview:
        if self._position >= self._limit:
            return self._fetch(self._position, min(end, self._position + WINDOW_BYTES))
        self._fill_window()
        block = self._blocks[0]
        return memoryview(block.data.result())[self._position - block.start : end - block.start]

    def _fill_window(self) -> None:
        blocks = self._blocks
        if blocks and not blocks[0].start <= self._position <= blocks[-1].end:
            self._drop_blocks()
        while blocks and blocks[0].end <= self._position:
            blocks.popleft().data.cancel()
        start = blocks[-1].end if blocks else self._position
        while start < min(self._position + self._window_bytes, self._limit):
            end = min(start + self._block_bytes, self._limit)
            earlier = blocks[-_PARALLEL_FETCHES].data if len(blocks) >= _PARALLEL_FETCHES else None
            blocks.append(_Block(start, end, in_background(partial(self._fetch, start, end), after=earlier)))
            start, self._block_bytes = end, min(2 * self._block_bytes, BLOCK_BYTES)

    def _drop_blocks(self) -> None:
        while self._blocks:
            self._blocks.pop().data.cancel()
        self._block_bytes = FIRST_BLOCK_BYTES
