"""Runs a function over tasks where the options say, and shows the progress."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeVar

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.devices import resolve_devices
from rlds_dataset_mod.engine.events import Event
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.workers import run_tasks

R = TypeVar("R")


def execute(
    work: Callable[[Task], R],
    tasks: Sequence[Task],
    options: Options,
    console: Console,
    staging: Staging | None = None,
    episodes_done: int = 0,
) -> Generator[tuple[Task, R], None, None]:
    """Yields each task with its result, in the order they finish. Close the generator to stop early.

    `staging` is the folder that `work` writes to, which every node of a cluster must share.
    """
    devices = resolve_devices(options.devices, console.say) if options.executor == "local" else ()
    wanted = min(options.n_workers or len(devices) or usable_cores(), len(tasks))
    if options.executor == "local" and options.local_workers < wanted:
        console.say(
            f"--max_episodes_in_memory allows only {counted(options.local_workers, 'worker')}. "
            f"Raise it to {wanted} to use them all."
        )
    shown: Counter[int] = Counter()
    total = episodes_done + sum(task.episodes for task in tasks)
    with console.progress(total, "episodes", episodes_done) as advance:

        def on_event(position: int, event: Event) -> None:
            if isinstance(event, str):
                console.warn(event)
            elif event > shown[position]:  # A task that is run again counts from zero.
                advance(event - shown[position])
                shown[position] = event

        if options.executor == "ray":
            from rlds_dataset_mod.engine.ray_executor import run_on_ray

            results = run_on_ray(work, tasks, options, staging, console, on_event)
        else:
            results = run_tasks(work, tasks, options.local_workers, on_event, devices)
        with closing(results):
            for position, result in results:
                on_event(position, tasks[position].episodes)
                yield tasks[position], result
