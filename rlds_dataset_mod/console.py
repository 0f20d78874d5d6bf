"""What a run tells the user: results on stdout, warnings and progress on stderr."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest

SECONDS_BETWEEN_PLAIN_LINES = 10.0
# All that a terminal would act on rather than show, except tabs and line feeds.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_warning_receivers: list[Callable[[str], None]] = []


def show(text: str, on_stderr: bool = False) -> None:
    """Prints a line. All output passes here, so that text from a dataset cannot steer the terminal."""
    escaped = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    print(escaped, file=sys.stderr if on_stderr else sys.stdout, flush=True)


@contextmanager
def warnings_sent_to(receive: Callable[[str], None]) -> Iterator[None]:
    """Hands `receive` what `warn` is given during the block."""
    _warning_receivers.append(receive)
    try:
        yield
    finally:
        _warning_receivers.remove(receive)


def warn(text: str) -> None:
    """For code that has no Console at hand. Inside a run, even in a worker, it reaches the run's."""
    (_warning_receivers[-1] if _warning_receivers else Console().warn)(text)


@dataclass
class Console:
    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        if not self.quiet:
            show(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            show(f"Warning: {text}", on_stderr=True)

    def report(self, lines: Iterable[str], warnings: Iterable[str]) -> None:
        for line in lines:
            self.say(line)
        for warning in warnings:
            self.warn(warning)

    @contextmanager
    def progress(self, total: int, unit: str, done: int = 0) -> Iterator[Callable[[int], object]]:
        """Yields a function to call with each newly finished amount."""
        if self.quiet:
            yield lambda amount: None
        elif sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(total=total, initial=done, unit=f" {unit}", smoothing=0, dynamic_ncols=True) as bar:
                yield bar.update
        else:
            yield _PlainProgress(total, unit, done).advance


class _PlainProgress:
    """Whole lines for log files, where a redrawn bar is unreadable."""

    def __init__(self, total: int, unit: str, done: int) -> None:
        self.total, self.unit = total, unit
        self.done = self.done_at_start = done
        self.started = time.monotonic()
        self.next_line = self.started

    def advance(self, amount: int) -> None:
        self.done += amount
        now = time.monotonic()
        if amount == 0 or (now < self.next_line and self.done < self.total):
            return
        self.next_line = now + SECONDS_BETWEEN_PLAIN_LINES
        rate = (self.done - self.done_at_start) / max(now - self.started, 1e-9)
        left = format_seconds(max(self.total - self.done, 0) / rate)
        line = f"{self.done}/{self.total} {self.unit}, {rate:.1f} {self.unit}/s, {left} left"
        show(line, on_stderr=True)


def aligned(rows: Iterable[Sequence[str]], indent: str = "  ", flush_right: Container[int] = ()) -> list[str]:
    """The lines of a table. A row may lack its last cells."""
    columns = []
    for number, column in enumerate(zip_longest(*rows, fillvalue="")):
        pad, width = str.rjust if number in flush_right else str.ljust, max(map(len, column))
        columns.append([pad(cell, width) for cell in column])
    return [(indent + "  ".join(row)).rstrip() for row in zip(*columns, strict=True)]


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.2f} TiB"


def format_seconds(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
