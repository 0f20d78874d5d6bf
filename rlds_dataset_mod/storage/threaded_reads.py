"""Shares a large read from a local file among threads. Most of its time goes to getting fresh memory."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_PIECE_BYTES = 16 << 20


class ThreadedReader(io.BufferedReader):
    def __init__(self, path: str, available_threads: Callable[[], int]) -> None:
        super().__init__(io.FileIO(path))
        self._available_threads = available_threads

    def read(self, size: int | None = -1, /) -> bytes:
        threads = min(self._available_threads(), (size or 0) // _PIECE_BYTES)
        if size is None or threads < 2:
            return super().read(size)
        start = self.tell()
        # Unlike a bytearray, this is neither filled with zeros first nor copied to become bytes.
        result = io.BytesIO(bytes(size))
        with result.getbuffer() as buffer, ThreadPoolExecutor(threads, "reads") as pool:

            def read_piece(offset: int) -> int:
                with buffer[offset : offset + _PIECE_BYTES] as piece:
                    return os.preadv(self.fileno(), [piece], start + offset)

            count = sum(pool.map(read_piece, range(0, size, _PIECE_BYTES)))
        if count < size:  # The file ends sooner, or the disk gave less than was asked for.
            del result
            return super().read(size)
        self.seek(start + size)
        return result.getvalue()
