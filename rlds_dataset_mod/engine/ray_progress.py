"""Brings the episode counts of running Ray tasks to the driver. Counts that get lost only delay the bar."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

# One actor hears from every task of the cluster.
_SECONDS_BETWEEN_COUNTS = 1.0


class CountSender:
    """Given to one task."""

    def __init__(self, actor: ActorHandle, position: int) -> None:
        self._actor, self._position, self._last_sent = actor, position, -float("inf")

    def __call__(self, count: int) -> None:
        if (now := time.monotonic()) >= self._last_sent + _SECONDS_BETWEEN_COUNTS:
            self._last_sent = now
            self._actor.note.remote(self._position, count)


class Progress:
    def __init__(self, actor: ActorHandle, on_count: Callable[[int, int], None]) -> None:
        self._actor, self._on_count = actor, on_count
        self._answer = actor.take.remote().future()

    def sender(self, position: int) -> CountSender:
        return CountSender(self._actor, position)

    def poll(self) -> None:
        """Passes on the counts that have arrived. It never waits, since the actor's node may be gone."""
        if self._answer.done():
            with suppress(RayError):
                for position, count in self._answer.result().items():
                    self._on_count(position, count)
            self._answer = self._actor.take.remote().future()


@contextmanager
def progress_sent_to(on_count: Callable[[int, int], None]) -> Iterator[Progress]:
    # Defined here so that it is sent whole: a head node without CPUs need not have this package.
    class Counts:
        def __init__(self) -> None:
            self.latest: dict[int, int] = {}

        def note(self, position: int, count: int) -> None:
            self.latest[position] = count

        def take(self) -> dict[int, int]:
            taken, self.latest = self.latest, {}
            return taken

    actor = ray.remote(num_cpus=0, max_restarts=-1)(Counts).remote()
    try:
        yield Progress(actor, on_count)
    finally:
        ray.kill(actor)
