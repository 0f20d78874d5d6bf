"""One worker process: how it is started and spoken to, and its own main loop."""

from __future__ import annotations

import importlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from rlds_dataset_mod.engine.devices import VISIBLE_DEVICES
from rlds_dataset_mod.engine.events import events_sent_to
from rlds_dataset_mod.engine.forking import ForkedProcess
from rlds_dataset_mod.errors import RldsModError, out_of_memory

# Defaults only. The workers already fill the cores, and they share any GPU.
WORKER_ENVIRONMENT = {
    # glibc otherwise returns each frame's memory to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # That thread would rule out forking.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
# `python -c` looks for modules in the working directory first, where a user's signal.py may lie.
# Ctrl-C reaches the whole process group; only the parent should answer it.
_BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
import os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
descriptors = list(map(int, sys.argv[1:4]))
try:
    sys.path[:] = sys.argv[4:]
    from rlds_dataset_mod.engine.worker import serve
except BaseException as error:
    os.write(descriptors[2], f"{type(error).__name__}: {error}".encode(errors="replace")[:4000])
    os._exit(1)
serve(*descriptors[:2])
"""


class Worker:
    """The parent's side. Messages to a worker are ("import", module), ("work", pickled) and ("task", task).

    Its replies are ("event", event), ("done", result) and ("failed", error).
    """

    def __init__(self, device: str | None = None, forked_beside: Sequence[Worker] | None = None) -> None:
        """With `forked_beside`, which are all the other workers, it is a fork of this process."""
        self.device = device
        self.position = 0  # Of its task.
        self.threads = 1
        ours, theirs = socket.socketpair()
        # Only this process holds the writing end, so the worker sees the end of the pipe however it dies.
        # While it lives, each byte written is the number of threads that the worker may use.
        control, self._control = os.pipe()
        self._start_error, start_error = os.pipe()
        os.set_blocking(self._start_error, False)
        descriptors = (theirs.fileno(), control, start_error)
        visible = {} if device is None else {VISIBLE_DEVICES: device}
        environment = {**WORKER_ENVIRONMENT, **os.environ, **visible}
        ours.setblocking(True)
        self.connection = Connection(ours.detach())
        self.process: subprocess.Popen | ForkedProcess
        try:
            if forked_beside is None:
                self.process = subprocess.Popen(
                    [sys.executable, "-c", _BOOTSTRAP, *map(str, descriptors), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env=environment,
                )
            else:
                held = [end for w in (self, *forked_beside) for end in (w.connection.fileno(), w._control)]
                self.process = ForkedProcess(partial(serve, *descriptors[:2]), environment, held)
        finally:
            theirs.close()
            os.close(control)
            os.close(start_error)

    def send(self, kind: str, content: str | bytes) -> None:
        with suppress(OSError):  # receive() notices a dead worker.
            self.connection.send((kind, content))

    def allow_threads(self, count: int) -> None:
        if count != self.threads:
            self.threads = count
            with suppress(OSError):
                os.write(self._control, bytes([min(count, 255)]))

    def receive(self) -> tuple[str, Any]:
        """The worker's reply, or ("died", None)."""
        try:
            return self.connection.recv() if self.connection.poll() else ("died", None)
        except (EOFError, OSError):
            return "died", None

    def stop(self, grace: float = 1.0) -> str:
        """Returns the error that kept it from starting, if one did."""
        self.connection.close()
        if grace:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        self.process.kill()
        self.process.wait()
        os.close(self._control)
        with open(self._start_error, "rb", buffering=0) as errors:
            return (errors.read(4096) or b"").decode(errors="replace")

    def describe_exit(self) -> str:
        code = self.process.returncode or 0
        return f"exit code {code}" + (
            f", {signal.Signals(-code).name}" if -code in set(signal.Signals) else ""
        )


def serve(connection_descriptor: int, control: int) -> None:
    """A worker's whole life."""
    threads = [1]

    def follow_parent() -> None:
        while count := os.read(control, 1):
            threads[0] = count[0]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    connection, sending = Connection(connection_descriptor), threading.Lock()

    def reply(kind: str, content: object) -> None:
        with sending:  # Background threads warn too.
            connection.send((kind, content))

    pickled_work, work = b"", None
    with suppress(EOFError, ConnectionError):
        while True:
            kind, content = connection.recv()
            if kind == "import":
                with suppress(Exception):  # Only a head start: a task that needs it reports the failure.
                    importlib.import_module(content)
            elif kind == "work":
                pickled_work, work = content, None
            else:
                outcome: tuple[str, object]
                try:
                    from rlds_dataset_mod.episodes import cell_map

                    cell_map.available_threads = lambda: threads[0]
                    with events_sent_to(partial(reply, "event")):
                        work = work or pickle.loads(pickled_work)
                        outcome = ("done", work(pickle.loads(content)))
                except Exception as error:
                    outcome = ("failed", _sendable(error))
                sys.stdout.flush()
                reply(*outcome)
                del outcome
    # Unloading TensorFlow takes seconds and can hang; every result has been delivered.
    os._exit(0)


def _sendable(error: Exception) -> Exception:
    if isinstance(error, RldsModError | OSError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory()
    if isinstance(error, ImportError):
        return RldsModError(f"A worker cannot load a library: {error}")
    # Other exceptions may not survive pickling, and their traceback matters.
    return RuntimeError(f"A worker failed:\n{traceback.format_exc()}")
