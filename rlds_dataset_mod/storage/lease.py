"""A lock for stores that have none.

The lock is a folder. A bidder puts a ticket of its own there and then lists the folder: it holds the lock
if no other ticket is live. Of two bidders, at least one sees the other, and the younger withdraws. This
needs only listings that are up to date. Conditional writes are not offered everywhere, some servers ignore
them, and taking over one shared file would need a conditional delete too.
"""

from __future__ import annotations

import hashlib
import os
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait as wait_for
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage.background import in_background
from rlds_dataset_mod.storage.location import Location, LockHeld

HEARTBEAT_SECONDS, EXPIRY_SECONDS = 10.0, 120.0
TICKET_SUFFIX = ".lease"
_TICKET_NAME = re.compile(r"\d+-(?P<machine>\w+)-(?P<pid>\d+)-\w+" + re.escape(TICKET_SUFFIX))
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 3.0
_RELEASE_SECONDS = 15.0
_MAX_UNLISTED_BIDS = 8

# Hold this to remove tickets, or a heartbeat that is under way would put one back.
heartbeats_paused = threading.Lock()


class TicketVersion(NamedTuple):
    stamp: str
    written: float | None  # By the store's clock: the machines' own clocks need not agree.


class Lease:
    def __init__(self, folder: Location, versions: Callable[[], dict[str, TicketVersion]]) -> None:
        self._folder, self._versions = folder, versions
        self._machine = _this_machine()
        name = f"{time.time_ns():020}-{self._machine}-{os.getpid()}-{os.urandom(4).hex()}{TICKET_SUFFIX}"
        self._ticket = folder / name
        self._renewed = 0.0  # Wall time, which goes on while a laptop sleeps.
        self._expiries: dict[str, dict[str, float]] = {}  # Of rivals' tickets, by name and stamp.
        self._has_lapsed = False

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        released, heartbeat = threading.Event(), None
        try:
            self._acquire(wait)
            heartbeat = in_background(lambda: self._keep_alive(released))
            yield
        finally:
            released.set()
            # If the store is out of reach, the ticket is left to expire.
            wait_for([in_background(self._ticket.remove, after=heartbeat)], _RELEASE_SECONDS)
        if self._has_lapsed:
            raise RldsModError(
                f"This run lost its lock {self._folder} while it was suspended or offline, so another run "
                "may have written beside it. Run the same command to check the result."
            )

    def _acquire(self, wait: bool) -> None:
        self._renew()
        started, pause, has_warned = time.monotonic(), _FIRST_PAUSE_SECONDS, False
        earlier_rivals: set[str] = set()
        unlisted_bids = 0
        while True:
            is_bidding, rivals = self._list_tickets()
            if not rivals:
                if is_bidding:
                    return
                if unlisted_bids == _MAX_UNLISTED_BIDS:
                    raise RldsModError(
                        f"Cannot lock {self._folder}: the store does not list a file that was just written "
                        "there. A target needs listings that are up to date; write to a disk instead."
                    )
                time.sleep(unlisted_bids * _FIRST_PAUSE_SECONDS)
                unlisted_bids += 1
                self._renew()
                continue
            unlisted_bids = 0
            # A rival seen only once may be a bidder about to withdraw.
            if not wait and any(map(self._is_surely_live, rivals & earlier_rivals)):
                raise LockHeld(self._folder.url)
            if is_bidding and min(rivals) < self._ticket.name:
                self._ticket.remove()
            elif is_bidding and time.time() - self._renewed > HEARTBEAT_SECONDS:
                self._renew()
            if not has_warned and time.monotonic() - started > 2 * HEARTBEAT_SECONDS:
                warn(
                    f"waiting for the lock {self._folder}. If its holder has died, "
                    f"it expires within {EXPIRY_SECONDS:.0f} s."
                )
                has_warned = True
            time.sleep(pause * random.uniform(0.5, 1))
            earlier_rivals, pause = rivals, min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    def _list_tickets(self) -> tuple[bool, set[str]]:
        """Whether our ticket is there, and the other live tickets. Removes the dead ones."""
        asked, versions = time.monotonic(), self._versions()
        ours, rivals = versions.pop(self._ticket.name, None), set()
        for name in filter(_TICKET_NAME.fullmatch, versions):
            stamp, written = versions[name]
            age = max(ours.written - written, 0) if ours and ours.written and written else 0
            expiries = self._expiries.setdefault(name, {})
            expiry = expiries.setdefault(stamp, time.monotonic() + EXPIRY_SECONDS - age)
            if asked > expiry or self._is_running_here(name) is False:
                (self._folder / name).remove()
            else:
                rivals.add(name)
        return ours is not None, rivals

    def _is_surely_live(self, name: str) -> bool:
        return len(self._expiries[name]) > 1 or bool(self._is_running_here(name))

    def _is_running_here(self, name: str) -> bool | None:
        """None for a ticket from another machine."""
        owner = _TICKET_NAME.fullmatch(name)
        if not owner or owner["machine"] != self._machine:
            return None
        try:
            os.kill(int(owner["pid"]), 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        with suppress(OSError), open(f"/proc/{owner['pid']}/stat", "rb") as status:
            return not status.read().rpartition(b") ")[2].startswith(b"Z")  # Dead, but not yet reaped.
        return True

    def _renew(self) -> None:
        now = time.time()
        # The time makes each version's ETag differ; the rest is for a person who finds the file.
        note = f"{socket.gethostname()}, process {os.getpid()}, at {now}\n"
        try:
            self._ticket.write_bytes(note.encode())
        except OSError as error:
            # This is a run's first write, so a wrong bucket or a missing permission shows here.
            error.filename = self._folder.parent.url
            raise
        self._renewed = now

    def _keep_alive(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with heartbeats_paused, suppress(OSError):  # The next beat may get through.
                try:
                    self._ticket.read_bytes()
                except FileNotFoundError:
                    # Either the folder was cleared, and must stay so, or a rival found the ticket expired.
                    self._has_lapsed = time.time() - self._renewed > EXPIRY_SECONDS
                    return
                self._renew()


def _this_machine() -> str:
    """The same for two processes only if they see the same process ids; containers may share a host name."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]
