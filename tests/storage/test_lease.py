import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.storage import LockHeld, lease, locate
from tests.storage.buckets import wait_until

HOLD = """
import sys
from rlds_dataset_mod.storage import locate
with locate(sys.argv[1]).lock(wait=False):
    print("held", flush=True)
    input()
"""
FOREIGN_TICKET = "staging/a.lock/1-elsewhere-1-0.lease"


@pytest.fixture
def lock(bucket, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    return (bucket / "staging/a.lock").lock


def test_one_holder_at_a_time(bucket):
    bucket.put("count", b"0")

    def count(_):
        with (bucket / "a.lock").lock(wait=True):
            bucket.put("count", b"%d" % (int(bucket.get("count")) + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(8)))
    assert (bucket.keys(), bucket.get("count")) == (["count"], b"8")


def test_killed_holder_on_this_machine_is_replaced_without_expiry(bucket, lock, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", math.inf)
    command = [sys.executable, "-c", HOLD, f"{bucket.url}/staging/a.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(LockHeld), lock(wait=False):
            pass
        holder.kill()
        with lock(wait=True):
            assert len(bucket.keys()) == 1
    assert bucket.keys() == []


def test_live_holder_on_another_machine_keeps_the_lock(lock, monkeypatch):
    with lock(wait=False):
        monkeypatch.setattr(lease, "_this_machine", lambda: "another")
        with pytest.raises(LockHeld), lock(wait=False):
            pass


def test_silent_holder_on_another_machine_expires(bucket, lock, monkeypatch):
    bucket.put(FOREIGN_TICKET, b"x")
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.0)
    with lock(wait=False):
        assert FOREIGN_TICKET not in bucket.keys("staging/")


def test_long_expired_ticket_is_not_waited_for(bucket, lock, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    bucket.put(FOREIGN_TICKET, b"x")
    time.sleep(1.5)  # S3's clock counts whole seconds.
    monkeypatch.setattr(lease.random, "uniform", lambda *_: pytest.fail("paused"))
    with lock(wait=False):
        assert FOREIGN_TICKET not in bucket.keys("staging/")


def test_heartbeat_does_not_refill_a_folder_that_the_holder_cleared(bucket, lock):
    with lock(wait=False):
        slow_beat = bucket.proxy.inject(lambda: time.sleep(0.3), lambda exchange: exchange.uploaded)
        wait_until(lambda: slow_beat.hits)
        (bucket / "staging").remove()
        time.sleep(0.5)
        assert bucket.keys() == []


def test_heartbeat_does_not_refill_a_folder_that_another_job_cleared(bucket, lock):
    with lock(wait=False):
        take_ticket_between_beats(bucket)
        time.sleep(5 * lease.HEARTBEAT_SECONDS)
        assert bucket.keys() == []


def test_holder_learns_that_its_lease_lapsed(bucket, lock, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.0)
    with pytest.raises(RldsModError, match="lost its lock"), lock(wait=False):
        take_ticket_between_beats(bucket)


def take_ticket_between_beats(bucket):
    (ticket,) = bucket.keys()
    bucket.proxy.inject(lambda: bucket.delete(ticket), lambda exchange: exchange.method in ("GET", "HEAD"))
    wait_until(lambda: not bucket.keys())


def test_store_whose_listings_lag_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_FIRST_PAUSE_SECONDS", 0)
    never_listed = lease.Lease(locate(tmp_path / "a.lock"), versions=dict)
    with pytest.raises(RldsModError, match="listings that are up to date"), never_listed.held(wait=True):
        pass
    assert locate(tmp_path / "a.lock").listing() == {}
