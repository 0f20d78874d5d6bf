"""Workers forked from a command that has only just started, which spares each of them the imports.

Forking is safe only then: there are no threads, none of the user's code has run, and TensorFlow, if it is
imported at all, has not started its runtime.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from multiprocessing.context import ForkProcess

# The numbers by which mallopt knows the settings that glibc otherwise reads at the start of a process.
_MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}


def prepare_to_fork(modules: Iterable[str], defaults: Mapping[str, str]) -> bool:
    """Imports `modules` if this process has only just started, and says whether it may then be forked.

    Libraries size their thread pools as they load, so they load under the workers' environment.
    """
    if sys.platform != "linux" or "numpy" in sys.modules or not _has_one_thread():
        return False
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    # Imports make many objects and no garbage. Left out of collections, their pages also stay shared.
    gc.disable()
    try:
        for module in modules:
            with suppress(ImportError):  # Whatever needs it says what is missing.
                importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        for name in added:
            os.environ.pop(name, None)
    return _has_one_thread()


def _has_one_thread() -> bool:
    """Unlike the threading module, /proc also counts the threads of native libraries."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


class ForkedProcess(ForkProcess):
    """Offers what a Worker uses of subprocess.Popen. `to_close` are the parent's ends of workers' pipes."""

    def __init__(self, main: Callable[[], None], environment: Mapping[str, str], to_close: list[int]) -> None:
        super().__init__()
        self._main, self._environment, self._to_close = main, environment, to_close
        self.start()

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for descriptor in self._to_close:
            os.close(descriptor)
        mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
        for name, number in _MALLOC_SETTINGS.items():
            if mallopt and name not in os.environ:
                mallopt(number, int(self._environment[name]))
        os.environ.update(self._environment)
        if random := sys.modules.get("numpy.random"):  # Or every worker would draw the same numbers.
            random.seed()
        self._main()

    @property
    def returncode(self) -> int | None:
        return self.exitcode

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self, timeout: float | None = None) -> None:
        self.join(timeout)
