"""Runs a request beside the work."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def in_background(request: Callable[[], T], after: Future | None = None) -> Future[T]:
    """Unlike a ThreadPoolExecutor's, this thread does not hold up Ctrl-C while a server is silent."""
    future: Future[T] = Future()
    earlier = [after] if after else []

    def run() -> None:
        wait(earlier)
        earlier.clear()  # Its result may be large.
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(request())
            except BaseException as error:
                future.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError as error:  # This is how Python says that there is no room for another stack.
        raise MemoryError from error
    return future
