"""Runs tasks on Ray. As with the local pool, nodes read and write the files, and send back little."""

from __future__ import annotations

import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.events import Event, events_sent_to
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.ray_cluster import NODE_LOSSES, SharedMark, checked_nodes, connected
from rlds_dataset_mod.engine.ray_progress import CountSender, Progress, progress_sent_to
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.worker import WORKER_ENVIRONMENT
from rlds_dataset_mod.engine.workers import MAX_ATTEMPTS, worker_died
from rlds_dataset_mod.errors import RldsModError, out_of_memory

R = TypeVar("R")

# Long enough for an autoscaler to bring a node.
_NO_CPU_SECONDS = 600.0
_POLL_SECONDS = 0.5
_CANCEL_SECONDS = 10.0


def run_on_ray(
    work: Callable[[Task], R],
    tasks: Sequence[Task],
    options: Options,
    staging: Staging | None,
    console: Console,
    on_count: Callable[[int, int], None],
) -> Generator[tuple[int, R], None, None]:
    """Yields each task's position and result, in the order they finish. Close the generator to stop early.

    `on_count` is given a running task's position and the number of episodes that it has finished.
    """
    pickled_work = pickle.dumps(work)
    # A task holds one episode at a time.
    limit = min(options.max_episodes_in_memory, options.n_workers or options.max_episodes_in_memory)
    with connected(options, console), checked_nodes(staging, tasks) as mark:
        cpus = _cpus()
        console.say(f"Running on Ray with {counted(cpus, 'CPU')}.")
        if limit == options.max_episodes_in_memory < min(options.n_workers or cpus, cpus, len(tasks)):
            console.warn(
                f"--max_episodes_in_memory={limit} lets only {counted(limit, 'task')} run at once. "
                f"Raise it to {cpus} to use every CPU."
            )
        if options.devices and not ray.cluster_resources().get("GPU"):
            raise RldsModError("--devices makes each task ask for a GPU, and the Ray cluster has none.")
        with progress_sent_to(on_count) as progress:
            gpus = int(bool(options.devices))
            yield from _run_all(ray.put(pickled_work), mark, tasks, limit, gpus, console, progress)


def _run_all(
    work: ray.ObjectRef,
    mark: SharedMark | None,
    tasks: Sequence[Task],
    limit: int,
    gpus: int,
    console: Console,
    progress: Progress,
) -> Generator[tuple[int, R], None, None]:
    # Ray's own retries have no bound for a task that runs out of memory.
    # Without max_calls, Ray ends a GPU worker after each task, and the mods load their models again.
    remote = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0, max_calls=0)(_run_task)
    waiting, deaths = deque(range(len(tasks))), Counter[int]()
    # Waiting is done on futures: ray.wait turns whatever a signal handler raises into plain Ctrl-C.
    running: dict[Future, tuple[int, ray.ObjectRef]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < limit:
                position = waiting.popleft()
                reference = remote.remote(work, mark, tasks[position], progress.sender(position))
                running[reference.future()] = (position, reference)
            position, reference = running.pop(_next_finished(list(running), console, progress))
            task = tasks[position]
            try:
                result, warnings = ray.get(reference)
            except RayTaskError as error:
                if isinstance(error.cause, RldsModError | OSError):
                    raise error.cause from None
                if isinstance(error.cause, MemoryError):
                    raise out_of_memory() from None
                raise RuntimeError(f"A worker failed on {task}:\n{error.traceback_str}") from None
            except NODE_LOSSES as error:
                deaths[task.number] += 1
                if deaths[task.number] == MAX_ATTEMPTS:
                    raise worker_died(task, f"Ray's {type(error).__name__}") from None
                console.warn(f"lost the worker of {task} (Ray's {type(error).__name__}); running it again.")
                waiting.appendleft(position)
            except RayError as error:
                raise RldsModError(f"Ray could not run {task}: {error}") from None
            else:
                for warning in warnings:
                    console.warn(warning)
                yield position, result
    finally:
        for _, reference in running.values():
            ray.cancel(reference, force=True)
        # The caller may clear the folder that they write to.
        wait(running, _CANCEL_SECONDS)


def _next_finished(futures: list[Future], console: Console, progress: Progress) -> Future:
    without_cpus_since = None
    while not (finished := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
        progress.poll()
        if _cpus():
            without_cpus_since = None
        elif without_cpus_since is None:
            without_cpus_since = time.monotonic()
            console.warn("the Ray cluster has no CPUs; waiting for a node to join.")
        elif time.monotonic() - without_cpus_since > _NO_CPU_SECONDS:
            raise RldsModError(
                f"The Ray cluster has had no CPUs for {_NO_CPU_SECONDS:.0f} s. Finished work is kept: "
                "add a node and run the same command."
            )
    return finished.pop()


def _cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _run_task(
    pickled_work: bytes, mark: SharedMark | None, task: Task, send_count: CountSender
) -> tuple[object, list[str]]:
    for name, value in WORKER_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if mark:
        mark.require()  # This node may have joined since the others were checked.
    warnings: dict[str, None] = {}

    def on_event(event: Event) -> None:
        if isinstance(event, str):
            warnings[event] = None
        else:
            send_count(event)

    with events_sent_to(on_event):
        result = pickle.loads(pickled_work)(task)
    return result, list(warnings)
