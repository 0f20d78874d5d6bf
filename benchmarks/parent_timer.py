"""A plugin for benchmarks.many_cores: a mod that only sleeps, and a clock on each phase of the parent."""

from __future__ import annotations

import atexit
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlds_dataset_mod.engine import plan, run
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods import EpisodeFilter

# Workers note the memory that they share with no other process, but only at first, since it takes time.
_EPISODES_WITH_MEMORY = 128


class Sleep(EpisodeFilter):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def keep(self, episode: Episode) -> bool:
        time.sleep(self.seconds)
        if episode.index < _EPISODES_WITH_MEMORY:
            private = re.findall(r"Private_\w+: +(\d+) kB", Path("/proc/self/smaps_rollup").read_text())
            Path(os.environ["TIMER_FOLDER"], f"{os.getpid()}.memory").write_text(
                str(1024 * sum(map(int, private)))
            )
        return True


TFDS_MOD_FUNCTIONS["sleep"] = Sleep
_execute = run.execute
# The CPU time and the clock at the start of the tasks, at their end, and at exit.
_marks: list[tuple[float, float]] = []


def _mark() -> None:
    _marks.append((time.process_time(), time.perf_counter()))


def _timed_execute(*arguments: Any) -> Iterator[Any]:
    _mark()
    yield from _execute(*arguments)
    _mark()
    atexit.register(_report)


def _report() -> None:
    _mark()
    Path(os.environ["TIMER_FOLDER"], "times.json").write_text(json.dumps(_marks))


# Tiny episodes then get as many tasks as a large dataset does.
plan._PREFERRED_TASK_BYTES = 1
run.execute = _timed_execute  # type: ignore[assignment]
