"""What a running task tells the run before it ends: its progress and its warnings."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlds_dataset_mod.console import warnings_sent_to

# The number of episodes that the task has finished so far, or the text of a warning.
Event = int | str

_SECONDS_BETWEEN_COUNTS = 0.2


class _Counter:
    def __init__(self, send: Callable[[Event], None]) -> None:
        self._send, self._count, self._due = send, 0, time.monotonic() + _SECONDS_BETWEEN_COUNTS

    def add_one(self) -> None:
        self._count += 1
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_COUNTS
            self._send(self._count)


_counters: list[_Counter] = []


def episode_done() -> None:
    if _counters:
        _counters[-1].add_one()


@contextmanager
def events_sent_to(send: Callable[[Event], None]) -> Iterator[None]:
    """For the length of one task. Python's own warnings count too, since users' mods raise those."""

    def show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: object = None,
        line: object = None,
    ) -> None:
        send(str(message) if category is UserWarning else f"{message} ({filename}, line {lineno})")

    shown_before, warnings.showwarning = warnings.showwarning, show
    _counters.append(_Counter(send))
    try:
        with warnings_sent_to(send):
            yield
    finally:
        _counters.pop()
        warnings.showwarning = shown_before
