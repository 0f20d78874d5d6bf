"""Joins or starts Ray, and checks that its nodes see the job's files."""

from __future__ import annotations

import functools
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.devices import VISIBLE_DEVICES, resolve_devices
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import Location
from rlds_dataset_mod.version import __version__

NODE_LOSSES = (
    exceptions.WorkerCrashedError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.OutOfMemoryError,
    exceptions.ObjectLostError,
)
# A network disk may take a moment to show another machine's new file.
_VISIBLE_WITHIN_SECONDS = 5.0
_CONNECT_SECONDS = 10.0
_SHARING_ADVICE = "Use a gs:// or s3:// URL, or a disk that every node mounts at the same path."


@contextmanager
def connected(options: Options, console: Console) -> Iterator[None]:
    if ray.is_initialized():  # It is the caller's, and so is the choice of cluster.
        yield
        return
    visible = os.environ.get(VISIBLE_DEVICES)
    try:
        _init(options, console)
        yield
    finally:
        ray.shutdown()
        # The next pass or job counts its devices within the caller's setting again.
        os.environ.pop(VISIBLE_DEVICES, None)
        os.environ.update({} if visible is None else {VISIBLE_DEVICES: visible})


def _init(options: Options, console: Console) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    address = options.ray_address
    # Without "local", Ray joins $RAY_ADDRESS or whatever cluster it finds on this machine.
    local = {
        "address": "local",
        "num_cpus": options.n_workers or len(options.devices) or usable_cores(),
        "include_dashboard": False,
    }
    if options.devices and not address:  # Ray hands out the GPUs that it can see.
        os.environ[VISIBLE_DEVICES] = ",".join(resolve_devices(options.devices, console.say))
        local["num_gpus"] = len(options.devices)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address:
            _require_reachable(address)
        ray.init(**({"address": address} if address else local), logging_level=logging.ERROR)
    except Exception as error:
        failed = f"join the Ray cluster at {address}" if address else "start Ray"
        advice = " Check --ray_address against what `ray start --head` printed." if address else ""
        raise RldsModError(f"Cannot {failed}: {str(error).rstrip('.')}.{advice}") from error
    finally:
        # Ray installs a handler of its own, with another exit status and a dump of the stack.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)


def _require_reachable(address: str) -> None:
    """Ray keeps trying a wrong address for many minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


@dataclass(frozen=True)
class SharedMark:
    """A file just made beside the target: a node that sees it shares the target."""

    file: Location
    target: Location

    def require(self) -> None:
        if not _becomes_visible(self.file):
            raise RldsModError(
                f"The Ray node {_this_node()} does not share the target {self.target}. {_SHARING_ADVICE}"
            )


@functools.lru_cache(maxsize=1)
def _becomes_visible(file: Location) -> bool:
    deadline = time.monotonic() + _VISIBLE_WITHIN_SECONDS
    while not file.stat():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


@contextmanager
def checked_nodes(staging: Staging | None, tasks: Sequence[Task]) -> Iterator[SharedMark | None]:
    """Raises unless each node can do the work. Yields the mark for nodes that join later."""
    sources: dict[Location, dict[str, int]] = {}
    for shard in (shard for task in tasks for shard in task.shards):
        for file, size in shard.files().items():
            if size is not None:  # Planning lets a file be missing only if the job does not read it.
                sources.setdefault(file.parent, {})[file.name] = size
    mark = SharedMark(staging.folder / f"shared-{os.urandom(6).hex()}", staging.target) if staging else None
    if mark:
        mark.file.write_bytes(b"1")
    try:
        _check_each_node(mark, sources)
        yield mark
    finally:
        if mark:
            with suppress(OSError):
                mark.file.remove()


def _check_each_node(mark: SharedMark | None, sources: dict[Location, dict[str, int]]) -> None:
    check = ray.remote(num_cpus=0, max_retries=0)(_check_this_node)
    answers = [
        (
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(
                __version__, mark, sources
            ),
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    for name, answer in answers:
        try:
            ray.get(answer)
        except (*NODE_LOSSES, exceptions.TaskUnschedulableError):
            continue  # A node that has just gone gets no work.
        except exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, RldsModError):
                raise cause from None
            raise RldsModError(
                f"The Ray node {name} cannot run the job: {str(cause).strip().splitlines()[-1]}\n"
                f"Each node needs rlds_dataset_mod {__version__}, its extras, and access to the files."
            ) from None


def _check_this_node(version: str, mark: SharedMark | None, sources: dict[Location, dict[str, int]]) -> None:
    if version != __version__:
        raise RldsModError(
            f"The Ray node {_this_node()} has rlds_dataset_mod {__version__}, and this machine {version}. "
            "Install the same release on every node."
        )
    if mark:
        mark.require()
    for folder, sizes in sources.items():
        files = folder.listing()
        for name, size in sizes.items():
            if name not in files or files[name].size != size:
                raise RldsModError(
                    f"The Ray node {_this_node()} does not share the source: there, {folder / name} "
                    f"{'has another size' if name in files else 'is missing'}. {_SHARING_ADVICE}"
                )


def _this_node() -> str:
    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
