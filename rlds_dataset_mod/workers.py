"""A process pool that retries a dead worker's task and whose workers never outlive it.

multiprocessing's pools do neither, and they run the user's main script again in every worker.
"""

from __future__ import annotations

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import TypeVar

from rlds_dataset_mod.errors import RldsModError

T = TypeVar("T")
R = TypeVar("R")

MAX_ATTEMPTS = 3
# Defaults only. The workers already fill the cores, and they share any GPU.
WORKER_ENVIRONMENT = {
    # glibc otherwise returns each frame's memory to the system, and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
# Ctrl-C reaches the whole process group; only the parent should answer it.
_BOOTSTRAP = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:]; "
    "from rlds_dataset_mod.workers import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)


def usable_cores() -> int:
    """The cores that this process may use, given its affinity mask and its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limit:
        quota, period = map(int, limit.read().split())
        cores = min(cores, -(-quota // period))
    return cores


def run_tasks(work: Callable[[T], R], tasks: Sequence[T], n_workers: int) -> Generator[R, None, None]:
    """Yields `work(task)` for every task, in the order they finish. One worker means this process.

    `work` is pickled once for each worker. Close the generator to stop the workers early.
    """
    if n_workers == 1:
        yield from map(work, tasks)
        return
    pickled_work = pickle.dumps(work)
    waiting = deque(range(len(tasks)))
    deaths: Counter[int] = Counter()
    workers: list[_Worker] = []
    # Only this process holds the writing end, so workers see the end of the pipe however it dies.
    lifeline, lifeline_held = os.pipe()
    try:
        while waiting or workers:
            while len(workers) < n_workers and len(waiting) > sum(w.position is None for w in workers):
                workers.append(_Worker(lifeline))
            for worker in [w for w in workers if w.position is None]:
                if waiting:
                    position = waiting.popleft()
                    worker.assign(position, tasks[position], pickled_work)
                else:
                    worker.dismiss()
            # The timeout catches a dead worker whose own child keeps its socket open.
            ready = wait([worker.connection for worker in workers], timeout=1.0)
            for worker in [w for w in workers if w.connection in ready or w.process.poll() is not None]:
                reply = worker.receive()
                assigned, worker.position = worker.position, None
                if reply is not None:
                    succeeded, outcome = reply
                    if not succeeded:
                        raise outcome
                    yield outcome
                    continue
                workers.remove(worker)
                worker.stop()
                if assigned is not None:
                    deaths[assigned] += 1
                    if deaths[assigned] == MAX_ATTEMPTS:
                        raise worker_died(tasks[assigned], _describe_exit(worker.process.returncode))
                    waiting.appendleft(assigned)
    finally:
        for worker in workers:
            worker.stop(grace=0)
        os.close(lifeline)
        os.close(lifeline_held)


def worker_died(task: object, how: str) -> RldsModError:
    return RldsModError(
        f"A worker died {MAX_ATTEMPTS} times on {task} ({how}). The usual cause is too little memory: "
        "try fewer --n_workers."
    )


def _describe_exit(code: int) -> str:
    return f"exit code {code}" + (f", {signal.Signals(-code).name}" if -code in set(signal.Signals) else "")


class _Worker:
    def __init__(self, lifeline: int) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = (theirs.fileno(), lifeline)
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, descriptors), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**WORKER_ENVIRONMENT, **os.environ},
            )
        ours.setblocking(True)
        self.connection = Connection(ours.detach())
        self.position: int | None = None
        self.has_work = False

    def assign(self, position: int, task: object, pickled_work: bytes) -> None:
        self.position = position
        with suppress(OSError):  # receive() notices a dead worker.
            if not self.has_work:
                self.connection.send_bytes(pickled_work)
                self.has_work = True
            self.connection.send((task,))

    def dismiss(self) -> None:
        with suppress(OSError):
            self.connection.send(())

    def receive(self) -> tuple | None:
        """The worker's reply, or None if it has gone."""
        try:
            return self.connection.recv() if self.connection.poll() else None
        except (EOFError, OSError):
            return None

    def stop(self, grace: float = 1.0) -> None:
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        self.process.kill()
        self.process.wait()


def serve(connection_descriptor: int, lifeline: int) -> None:
    """A worker's whole life."""

    def exit_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    connection = Connection(connection_descriptor)
    with suppress(EOFError, ConnectionError):
        pickled_work, work = connection.recv_bytes(), None
        while message := connection.recv():
            try:
                work = work or pickle.loads(pickled_work)
                reply = (True, work(*message))
            except (RldsModError, OSError) as error:
                reply = (False, error)
            except Exception:  # Other exceptions may not survive pickling, and their traceback matters.
                reply = (False, RuntimeError(f"A worker failed on {message[0]}:\n{traceback.format_exc()}"))
            sys.stdout.flush()
            connection.send(reply)
    # Unloading TensorFlow takes seconds and can hang; every result has been delivered.
    os._exit(0)
