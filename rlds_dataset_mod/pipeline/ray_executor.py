"""Runs tasks on Ray. As with the local pool, nodes read and write the files, and only receipts return."""

from __future__ import annotations

import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.pipeline.options import Options
from rlds_dataset_mod.pipeline.plan import Task
from rlds_dataset_mod.pipeline.ray_cluster import NODE_LOSSES, SharedMark, checked_nodes, connected
from rlds_dataset_mod.pipeline.receipt import Receipt
from rlds_dataset_mod.pipeline.task import TaskRunner
from rlds_dataset_mod.workers import MAX_ATTEMPTS, WORKER_ENVIRONMENT, worker_died

# Long enough for an autoscaler to bring a node.
_NO_CPU_SECONDS = 600.0
_POLL_SECONDS = 2.0
_CANCEL_SECONDS = 10.0


def run_on_ray(runner: TaskRunner, tasks: Sequence[Task], options: Options) -> Generator[Receipt, None, None]:
    """Yields each task's receipt, in the order they finish. Close the generator to stop the tasks early."""
    console = Console(options.quiet)
    pickled_runner = pickle.dumps(runner)
    # A task holds one episode at a time.
    limit = min(options.max_episodes_in_memory, options.n_workers or options.max_episodes_in_memory)
    with connected(options), checked_nodes(runner.staging, tasks) as mark:
        cpus = _cpus()
        console.say(f"Running on Ray with {counted(cpus, 'CPU')}.")
        if limit == options.max_episodes_in_memory < min(options.n_workers or cpus, cpus, len(tasks)):
            console.warn(
                f"--max_episodes_in_memory={limit} lets only {counted(limit, 'task')} run at once. "
                f"Raise it to {cpus} to use every CPU."
            )
        yield from _run_all(ray.put(pickled_runner), mark, tasks, limit, console)


def _run_all(
    runner: Any, mark: SharedMark, tasks: Sequence[Task], limit: int, console: Console
) -> Generator[Receipt, None, None]:
    # Ray's own retries have no bound for a task that runs out of memory.
    remote = ray.remote(num_cpus=1, max_retries=0)(_run_task)
    waiting, deaths = deque(tasks), Counter[int]()
    # Waiting is done on futures: ray.wait turns whatever a signal handler raises into plain Ctrl-C.
    running: dict[Future, tuple[Task, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < limit:
                task = waiting.popleft()
                reference = remote.remote(runner, mark, task)
                running[reference.future()] = (task, reference)
            task, reference = running.pop(_next_finished(list(running), console))
            try:
                receipt = ray.get(reference)
            except RayTaskError as error:
                if isinstance(error.cause, RldsModError | OSError):
                    raise error.cause from None
                raise RuntimeError(f"A worker failed on {task}:\n{error.traceback_str}") from None
            except NODE_LOSSES as error:
                deaths[task.number] += 1
                if deaths[task.number] == MAX_ATTEMPTS:
                    raise worker_died(task, f"Ray's {type(error).__name__}") from None
                console.warn(f"lost the worker of {task} (Ray's {type(error).__name__}); running it again.")
                waiting.appendleft(task)
            except RayError as error:
                raise RldsModError(f"Ray could not run {task}: {error}") from None
            else:
                yield receipt
    finally:
        for _, reference in running.values():
            ray.cancel(reference, force=True)
        # The caller may clear the folder that they write to.
        wait(running, _CANCEL_SECONDS)


def _next_finished(futures: list[Future], console: Console) -> Future:
    without_cpus_since = None
    while not (finished := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done):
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


def _run_task(pickled_runner: bytes, mark: SharedMark, task: Task) -> Receipt:
    for name, value in WORKER_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    mark.require()  # This node may have joined since the others were checked.
    return pickle.loads(pickled_runner)(task)
