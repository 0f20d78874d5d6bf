"""Traffic, faults and credentials on GCS and S3."""

import gc
import json
import math
import os
import threading

import fsspec
import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.storage import locate, retries, stores, upload
from tests.storage.buckets import open_bucket

MIB = 1 << 20
DATA = os.urandom(11 * MIB)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(upload, "BLOCK_BYTES", 5 * MIB)


def is_block(exchange):
    return exchange.uploaded > 1000


def write(location, data):
    with location.create() as file:
        for start in range(0, len(data), 700_001):
            file.write(data[start : start + 700_001])


def test_each_byte_moves_once(bucket):
    write(bucket / "part", DATA)
    (bucket / "part").clone_to(bucket / "shard")
    assert bucket.get("shard") == DATA
    assert len(DATA) <= bucket.proxy.uploaded() < len(DATA) + 2000
    assert max(exchange.uploaded for exchange in bucket.proxy.exchanges) == 5 * MIB
    assert sum(exchange.fetched for exchange in bucket.proxy.exchanges) < 10_000
    with (bucket / "shard").open(len(DATA), len(DATA)) as stream:
        assert b"".join(iter(lambda: stream.read(100_003), b"")) == DATA
    assert bucket.proxy.fetched() == len(DATA)


def test_sees_other_writers_and_folder_markers(bucket):
    bucket.put("folder/a", b"a")
    assert list((bucket / "folder").listing()) == ["a"]
    assert (bucket / "folder/b").stat() is None
    bucket.put("folder/b", b"b")
    assert list((bucket / "folder").listing()) == ["a", "b"]
    assert locate(bucket.url).stat().is_folder
    if bucket.protocol == "s3":  # The GCS emulator cannot store such an object.
        bucket.put("folder/", b"")
        assert list((bucket / "folder").listing()) == ["a", "b"]
    (bucket / "folder").remove()
    assert bucket.keys() == []


def test_names_are_not_patterns(bucket):
    for key in ("run[1]/a", "run[1]/b", "run1/a"):
        bucket.put(key, b"x")
    (bucket / "run[1]").remove()
    assert bucket.keys() == ["run1/a"]


# Nine failures outlast the clients' own retries.
@pytest.mark.parametrize(
    ("fault", "times"), [("drop", 9), ("cut", 2), ("short", 3), (429, 9), (500, 9), (502, 9), (503, 9)]
)
def test_reads_survive(bucket, fault, times):
    bucket.put("shard", DATA[:MIB])
    injected = bucket.proxy.inject(fault, lambda exchange: exchange.range, times)
    with (bucket / "shard").open(MIB, MIB) as stream:
        assert stream.read() == DATA[:MIB]
    assert injected.hits == times


@pytest.mark.parametrize("fault", ["drop", 429, 503])
def test_uploads_survive(bucket, fault):
    first = bucket.proxy.inject(fault, is_block, times=2)
    later = bucket.proxy.inject(fault, is_block, times=3, skip=1)
    write(bucket / "part", DATA)
    assert bucket.get("part") == DATA
    assert (first.hits, later.hits) == (2, 3)


@pytest.mark.parametrize(("fault", "times"), [(500, 9), ("lose_reply", 1)])
def test_small_requests_survive(bucket, fault, times):
    (bucket / "folder").listing()
    for step, keys in [
        (lambda: write(bucket / "folder/a", b"data"), ["a"]),
        (lambda: (bucket / "folder/b").write_bytes(b"data"), ["a", "b"]),
        (lambda: (bucket / "folder/a").clone_to(bucket / "folder/c"), ["a", "b", "c"]),
        (lambda: (bucket / "folder").remove(), []),
    ]:
        injected = bucket.proxy.inject(fault, lambda exchange: exchange.method not in ("GET", "HEAD"), times)
        step()
        assert injected.hits == times
        assert {key: bucket.get(key) for key in bucket.keys("folder/")} == {
            f"folder/{key}": b"data" for key in keys
        }


@pytest.mark.parametrize("blocks_sent", [0, 1, 2])
def test_upload_that_keeps_failing_leaves_nothing(bucket, monkeypatch, blocks_sent):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    bucket.proxy.inject(500, is_block, math.inf, skip=blocks_sent)
    with pytest.raises(OSError, match=r"still failing.*HTTP 500.*run the same command.*/part"):
        write(bucket / "part", DATA)
    bucket.proxy.faults.clear()
    gc.collect()
    assert bucket.keys() == []
    if bucket.protocol == "s3":
        assert not bucket.call("list_multipart_uploads").get("Uploads")


def test_outage_is_not_mistaken_for_absence_or_damage(bucket, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    bucket.put("folder/shard", b"data")
    shard = bucket / "folder/shard"
    bucket.proxy.inject("short", lambda exchange: exchange.range, math.inf)
    with pytest.raises(OSError, match="still failing"):
        shard.open(4, 4).read()
    bucket.proxy.inject(500, times=math.inf)
    for request in (shard.stat, shard.parent.listing, shard.read_bytes, shard.remove):
        with pytest.raises(OSError, match="still failing"):
            request()


def test_file_that_shrinks(bucket):
    bucket.put("shard", b"data")
    with pytest.raises(OSError, match="became shorter"):
        (bucket / "shard").open(10).read()


def test_refusal_says_what_to_do_and_is_not_retried(bucket):
    bucket.put("folder/a", b"a")
    bucket.proxy.inject(403, times=math.inf)
    file, advice = bucket / "folder/a", {"gs": "gcloud auth", "s3": "aws configure"}[bucket.protocol]
    for request in (file.stat, file.parent.listing, file.read_bytes, lambda: write(file, b"b")):
        bucket.proxy.exchanges.clear()
        with pytest.raises(PermissionError, match=rf"access denied.*{advice}.*{bucket.url}/folder"):
            request()
        assert len(bucket.proxy.exchanges) <= 4


def test_misspelt_bucket_is_not_created(bucket):
    folder = locate(f"{bucket.url}-typo/out")
    folder.make_folder()
    with pytest.raises(FileNotFoundError, match="that the bucket exists"):
        (folder / "a").write_bytes(b"a")
    assert folder.parent.stat() is None


def test_anonymous_without_credentials(bucket, monkeypatch):
    bucket.put("public/a", b"a")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert (bucket / "public/a").read_bytes() == b"a"
    assert not any("authorization" in exchange.headers for exchange in bucket.proxy.exchanges)
    bucket.proxy.inject(403, times=math.inf)
    with pytest.raises(PermissionError, match="The request was anonymous"):
        (bucket / "public/b").write_bytes(b"b")


@pytest.fixture
def google(monkeypatch):
    """A bucket that is reached as the real service is, with no STORAGE_EMULATOR_HOST."""
    with open_bucket("gs", monkeypatch) as bucket:
        bucket.put("a", b"a")
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        monkeypatch.setitem(fsspec.config.conf, "gs", {"endpoint_url": bucket.proxy.url})
        yield bucket


def test_google_credentials_are_not_searched_for_in_vain(google, monkeypatch):
    monkeypatch.setattr(stores, "_is_on_google_cloud", lambda: False)
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("searched for credentials"))
    assert (google / "a").read_bytes() == b"a"


def test_google_credentials_file_is_used(google, monkeypatch, tmp_path):
    from google.oauth2.credentials import Credentials

    (tmp_path / "application_default_credentials.json").write_text("{}")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials("token"), "project"))
    assert (google / "a").read_bytes() == b"a"
    assert google.proxy.exchanges[-1].headers["authorization"] == "Bearer token"


def test_broken_google_credentials_file_is_named(google, monkeypatch, tmp_path):
    (tmp_path / "key.json").write_text(json.dumps({"type": "nonsense"}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(RldsModError, match=r"Cannot open gs://.*key\.json"):
        (google / "a").read_bytes()


@pytest.mark.parametrize("has_account", [False, True])
def test_google_machine_with_or_without_a_service_account(google, monkeypatch, capsys, has_account):
    from google.auth.credentials import Credentials
    from google.auth.exceptions import RefreshError

    class MachineCredentials(Credentials):
        def refresh(self, request):
            if not has_account:
                raise RefreshError("no service account")
            self.token = "token"

    monkeypatch.setattr(stores, "_is_on_google_cloud", lambda: True)
    monkeypatch.setattr("google.auth.default", lambda **_: (MachineCredentials(), "project"))
    monkeypatch.setattr("google.auth.compute_engine.Credentials", MachineCredentials)
    assert (google / "a").read_bytes() == b"a"
    assert ("authorization" in google.proxy.exchanges[-1].headers) == has_account
    assert ("are anonymous" in capsys.readouterr().err) != has_account


def test_stalled_connection_is_given_up(bucket, monkeypatch):
    monkeypatch.setattr(stores, "SILENCE_SECONDS", 1.0)
    bucket.put("shard", b"data")
    released = threading.Event()
    stall = bucket.proxy.inject(released.wait, lambda exchange: exchange.range)
    try:
        assert (bucket / "shard").open(4).read() == b"data" and stall.hits == 1
    finally:
        released.set()


def test_lack_of_memory_is_not_called_a_storage_failure():
    def request():
        raise MemoryError

    with pytest.raises(MemoryError):
        retries.with_retries(request, "memory://a", stores.connect("memory://a"))
