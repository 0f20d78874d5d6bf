"""The wall time, CPU time and peak memory of a command and of every process that it starts. Linux only."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_MIN_SECONDS_BETWEEN_SAMPLES = 0.05
# Reading PSS walks the page tables, on the cores that are being timed.
_MAX_SAMPLING_SHARE = 0.03


class RunFailed(Exception):
    """A run gave no figure that can be trusted."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str | Path]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    statuses: tuple[int, ...] = (0,)  # Those that mean success.


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int | None  # PSS, which counts a page that processes share once.
    cpu_seconds: float | None = None  # User and system, of the processes that were waited for.


def cache_bytecode(work_dir: Path) -> None:
    """For every later command. Without cached bytecode, importing TensorFlow takes several times as long."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(work_dir / "bytecode")


def settle_disk(sources: Iterable[Path]) -> None:
    """Then a run finds its source in memory, and does not pay for writes that the last left pending."""
    for source in sources:
        with source.open("rb") as stream, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(stream, nowhere)
    os.sync()


def measure(command: Command, log: Path, timeout: float) -> Measurement:
    log.parent.mkdir(parents=True, exist_ok=True)
    cpu_before = _children_cpu_seconds()
    with log.open("wb") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command.words,
            cwd=command.folder,
            env={**os.environ, **command.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    watcher = _Watcher(process.pid, started + timeout)
    watcher.start()
    try:
        status = process.wait()
        seconds = time.perf_counter() - started
    finally:
        watcher.finished.set()
        _kill_group(process.pid)  # Workers that outlive it would slow the next run.
        watcher.join()
    if status not in command.statuses:
        cause = f"took over {timeout:.0f} s" if seconds >= timeout else f"exited with status {status}"
        raise RunFailed(f"{cause}; see {log}")
    return Measurement(seconds, watcher.peak_bytes or None, _children_cpu_seconds() - cpu_before)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class _Watcher(threading.Thread):
    def __init__(self, pid: int, deadline: float) -> None:
        super().__init__()
        self.root, self.deadline = psutil.Process(pid), deadline
        self.peak_bytes = 0
        self.finished = threading.Event()

    def run(self) -> None:
        pause = _MIN_SECONDS_BETWEEN_SAMPLES
        while not self.finished.wait(pause):
            before = time.thread_time()
            self.peak_bytes = max(self.peak_bytes, self._total_pss())
            pause = max(_MIN_SECONDS_BETWEEN_SAMPLES, (time.thread_time() - before) / _MAX_SAMPLING_SHARE)
            if time.perf_counter() > self.deadline:
                _kill_group(self.root.pid)

    def _total_pss(self) -> int:
        total = 0
        with suppress(psutil.Error):
            for process in (self.root, *self.root.children(recursive=True)):
                with suppress(psutil.Error):  # It has just ended.
                    total += process.memory_full_info().pss
        return total
