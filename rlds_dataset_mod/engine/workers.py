"""A process pool that retries a dead worker's task and whose workers never outlive it.

multiprocessing's pools do neither, and they run the user's main script again in every worker.
"""

from __future__ import annotations

import pickle
import resource
import selectors
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.engine.devices import resolve_devices
from rlds_dataset_mod.engine.events import Event, events_sent_to
from rlds_dataset_mod.engine.forking import prepare_to_fork
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.worker import WORKER_ENVIRONMENT, Worker
from rlds_dataset_mod.errors import RldsModError

T = TypeVar("T")
R = TypeVar("R")

MAX_ATTEMPTS = 3
# Even a small dataset has this many tasks. More workers than that import nothing until they are needed.
_MAX_EARLY_IMPORTERS = 16
_MAX_FORKS = 128  # A fork is cheap, and shares its memory.
_OPEN_FILES_A_WORKER, _OTHER_OPEN_FILES = 5, 32  # In this process.
_SECONDS_BETWEEN_CHECKS = 1.0


class _EarlyWorkers(threading.local):
    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.may_fork = False


_early = _EarlyWorkers()


def allow_forking() -> None:
    """For a command line. A program that calls this package may hold things that a fork must not inherit."""
    _early.may_fork = True


@contextmanager
def workers_started_early(options: Options, *modules: str) -> Iterator[None]:
    """Gets workers ready with `modules` while this process plans; the block's first run takes them."""
    try:
        if options.executor == "local" and options.local_workers > 1 and not options.dry_run:
            # A library might claim a GPU as it loads, before a forked worker could be given its own.
            forks = _early.may_fork and not options.devices and prepare_to_fork(modules, WORKER_ENVIRONMENT)
            most = _MAX_FORKS if forks else _MAX_EARLY_IMPORTERS
            for _ in range(min(options.local_workers, most, _room_for_workers())):
                device = _least_used(resolve_devices(options.devices), _early.idle)
                _early.idle.append(Worker(device, _early.idle if forks else None))
            import_in_early_workers(*modules)
        yield
    finally:
        unused, _early.idle = _early.idle, []
        _stop_all(unused)


def import_in_early_workers(*modules: str) -> None:
    for worker in _early.idle[:_MAX_EARLY_IMPORTERS]:
        for module in modules:
            worker.send("import", module)


def run_tasks(
    work: Callable[[T], R],
    tasks: Sequence[T],
    n_workers: int,
    on_event: Callable[[int, Event], None] | None = None,
    devices: Sequence[str] = (),
) -> Generator[tuple[int, R], None, None]:
    """Yields each task's position and `work(task)`, in the order they finish.

    One worker means this process, unless it must see one of `devices` alone. `work` is pickled once.
    Without `on_event`, warnings go to `warn`. Close the generator to stop the workers early.
    """
    if n_workers == 1 and not devices:
        for position, task in enumerate(tasks):
            with events_sent_to(partial(on_event, position)) if on_event else nullcontext():
                result = work(task)
            yield position, result
        return
    on_event = on_event or _pass_on_warning
    if min(n_workers, len(tasks)) > (room := _room_for_workers()):
        warn(f"the limit on open files allows only {room} workers. Raise it with `ulimit -n`.")
        n_workers = room
    pickled_work = pickle.dumps(work)
    waiting = deque(range(len(tasks)))
    deaths: Counter[int] = Counter()

    def assign(worker: Worker) -> None:
        worker.position = waiting.popleft()
        worker.send("task", pickle.dumps(tasks[worker.position]))

    with closing(_Pool(n_workers, devices)) as pool:
        while waiting or pool.workers:
            # All start before any is spoken to, since sending waits for a worker that is still importing.
            for worker in [pool.add() for _ in range(min(n_workers - len(pool.workers), len(waiting)))]:
                worker.send("work", pickled_work)
                assign(worker)
            for worker in pool.with_replies():
                position, (kind, content) = worker.position, worker.receive()
                if kind == "event":
                    on_event(position, content)
                elif kind == "done":
                    yield position, content
                    if waiting:
                        assign(worker)
                    else:
                        pool.dismiss(worker)
                elif kind == "failed":
                    raise content
                else:
                    pool.remove(worker)
                    if start_error := worker.stop():
                        raise RldsModError(f"A worker process could not start: {start_error}")
                    deaths[position] += 1
                    if deaths[position] == MAX_ATTEMPTS:
                        raise worker_died(tasks[position], worker.describe_exit())
                    waiting.appendleft(position)


def _room_for_workers() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit < 0 else max((limit - _OTHER_OPEN_FILES) // _OPEN_FILES_A_WORKER, 2)


class _Pool:
    """The workers that have a task. Hearing from one takes no longer when there are many."""

    def __init__(self, size: int, devices: Sequence[str]) -> None:
        self.workers: list[Worker] = []
        self._size, self._devices = size, devices
        self._dismissed: list[Worker] = []
        self._selector = selectors.DefaultSelector()
        self._next_check, self._has_changed = 0.0, False

    def add(self) -> Worker:
        worker = _early.idle.pop(0) if _early.idle else Worker(_least_used(self._devices, self.workers))
        self.workers.append(worker)
        self._selector.register(worker.connection, selectors.EVENT_READ, worker)
        self._has_changed = True
        return worker

    def remove(self, worker: Worker) -> None:
        self._selector.unregister(worker.connection)
        self.workers.remove(worker)
        self._has_changed = True

    def dismiss(self, worker: Worker) -> None:
        """Does not wait for the system to free its memory."""
        self._dismissed.append(worker)
        self.remove(worker)
        worker.process.kill()

    def with_replies(self) -> list[Worker]:
        """Waits for workers that have something to say, or have died."""
        if self._has_changed:  # The cores of workers that have no task left go to those that do.
            self._has_changed = False
            for worker in self.workers:
                worker.allow_threads(self._size // len(self.workers))
        ready = [key.data for key, _ in self._selector.select(_SECONDS_BETWEEN_CHECKS)]
        # A dead worker's own child may keep its socket open.
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
            ready += [w for w in self.workers if w not in ready and w.process.poll() is not None]
        return ready

    def close(self) -> None:
        self._selector.close()
        _stop_all({*self.workers, *self._dismissed})


def _stop_all(workers: Collection[Worker]) -> None:
    for worker in workers:  # They then exit side by side.
        worker.process.kill()
    for worker in workers:
        worker.stop(grace=0)


def _pass_on_warning(position: int, event: Event) -> None:
    if isinstance(event, str):
        warn(event)


def worker_died(task: object, how: str) -> RldsModError:
    return RldsModError(
        f"A worker died {MAX_ATTEMPTS} times on {task} ({how}). The usual cause is too little memory: "
        "try fewer --n_workers."
    )


def _least_used(devices: Sequence[str], workers: Sequence[Worker]) -> str | None:
    return min(devices, key=lambda device: sum(worker.device == device for worker in workers), default=None)
