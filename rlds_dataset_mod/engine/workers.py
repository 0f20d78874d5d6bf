"""A process pool that retries a dead worker's task and whose workers never outlive it.

multiprocessing's pools do neither, and they run the user's main script again in every worker.
"""

from __future__ import annotations

import pickle
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import wait
from typing import TypeVar

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.devices import resolve_devices
from rlds_dataset_mod.engine.events import Event, events_sent_to
from rlds_dataset_mod.engine.forking import prepare_to_fork
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.worker import WORKER_ENVIRONMENT, Worker
from rlds_dataset_mod.errors import RldsModError

T = TypeVar("T")
R = TypeVar("R")

MAX_ATTEMPTS = 3
# Even a small dataset has this many tasks. More workers than that are started only once they are needed.
_MAX_EARLY_WORKERS = 16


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
            for _ in range(min(options.local_workers, _MAX_EARLY_WORKERS)):
                device = _least_used(resolve_devices(options.devices), _early.idle)
                _early.idle.append(Worker(device, _early.idle if forks else None))
            import_in_early_workers(*modules)
        yield
    finally:
        while _early.idle:
            _early.idle.pop().stop(grace=0)


def import_in_early_workers(*modules: str) -> None:
    for worker in _early.idle:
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
    Without `on_event`, only warnings are shown. Close the generator to stop the workers early.
    """
    on_event = on_event or partial(_show_warnings, Console())
    if n_workers == 1 and not devices:
        for position, task in enumerate(tasks):
            with events_sent_to(partial(on_event, position)):
                result = work(task)
            yield position, result
        return
    pickled_work = pickle.dumps(work)
    waiting = deque(range(len(tasks)))
    deaths: Counter[int] = Counter()
    workers: list[Worker] = []
    try:
        while waiting or workers:
            while len(workers) < n_workers and len(waiting) > sum(w.position is None for w in workers):
                workers.append(_early.idle.pop(0) if _early.idle else Worker(_least_used(devices, workers)))
            for worker in [w for w in workers if w.position is None]:
                if not waiting:
                    workers.remove(worker)
                    worker.stop(grace=0)
                    continue
                worker.position = waiting.popleft()
                if not worker.has_work:
                    worker.send("work", pickled_work)
                    worker.has_work = True
                worker.send("task", pickle.dumps(tasks[worker.position]))
            if not workers:
                continue
            for worker in workers:  # The cores of workers that have no task left go to those that do.
                worker.allow_threads(n_workers // len(workers))
            # The timeout catches a dead worker whose own child keeps its socket open.
            ready = wait([worker.connection for worker in workers], timeout=1.0)
            for worker in [w for w in workers if w.connection in ready or w.process.poll() is not None]:
                assert worker.position is not None
                position, (kind, content) = worker.position, worker.receive()
                if kind == "event":
                    on_event(position, content)
                elif kind == "done":
                    worker.position = None
                    yield position, content
                elif kind == "failed":
                    raise content
                else:
                    workers.remove(worker)
                    if start_error := worker.stop():
                        raise RldsModError(f"A worker process could not start: {start_error}")
                    deaths[position] += 1
                    if deaths[position] == MAX_ATTEMPTS:
                        raise worker_died(tasks[position], worker.describe_exit())
                    waiting.appendleft(position)
    finally:
        for worker in workers:
            worker.stop(grace=0)


def _show_warnings(console: Console, position: int, event: Event) -> None:
    if isinstance(event, str):
        console.warn(event)


def worker_died(task: object, how: str) -> RldsModError:
    return RldsModError(
        f"A worker died {MAX_ATTEMPTS} times on {task} ({how}). The usual cause is too little memory: "
        "try fewer --n_workers."
    )


def _least_used(devices: Sequence[str], workers: Sequence[Worker]) -> str | None:
    return min(devices, key=lambda device: sum(worker.device == device for worker in workers), default=None)
