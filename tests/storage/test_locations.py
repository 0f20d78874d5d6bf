"""What every kind of storage promises."""

import functools
import os
import pickle
import sys
import threading
import uuid
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rlds_dataset_mod import RldsModError
from rlds_dataset_mod.storage import LockHeld, locate, stores
from tests.storage.buckets import open_bucket


@pytest.fixture(params=["disk", "gs", "s3", "memory", "local"])
def root(request, tmp_path, monkeypatch):
    if request.param in ("gs", "s3"):
        with open_bucket(request.param, monkeypatch) as bucket:
            yield bucket / "root"
    else:
        urls = {"disk": tmp_path, "memory": f"memory://{uuid.uuid4().hex}", "local": f"local://{tmp_path}"}
        yield locate(urls[request.param]) / "root"


def test_nothing_there(root):
    assert root.stat() is None
    assert root.listing() == {}
    root.remove()
    with pytest.raises(FileNotFoundError) as caught:
        (root / "absent").read_bytes()
    assert pickle.loads(pickle.dumps(caught.value)).filename == str(root / "absent")


def test_listing_agrees_with_stat_and_follows_changes(root):
    (root / "a b#1.json").write_bytes(b"one")
    (root / "inner/deep").write_bytes(b"")
    first = root.listing()
    assert list(first) == ["a b#1.json", "inner"]
    assert first["a b#1.json"] == (root / "a b#1.json").stat()
    assert first["inner"].is_folder and root.stat().is_folder
    assert (root / "a b#1.json").listing() == {}

    (root / "a b#1.json").write_bytes(b"two")
    assert root.listing()["a b#1.json"].stamp != first["a b#1.json"].stamp
    assert (root / "a b#1.json").read_bytes() == b"two"


def test_files_below_leave_out_siblings(root):
    for name in ("set/a", "set/.inner/deep/b", "set2/c"):
        (root / name).write_bytes(b"1")
    assert sorted((root / "set").files_below()) == [".inner/deep/b", "a"]
    assert (root / "set/a").files_below() == (root / "absent").files_below() == []


def test_remove_spares_siblings(root):
    for name in ("1.0.0/a", "1.0.0/b/c", "1.0.0.old/a", "1.0.01", "1.0.012"):
        (root / name).write_bytes(b"x")
    for name in ("1.0", "1.0.0", "1.0.01"):
        (root / name).remove()
    assert list(root.listing()) == ["1.0.0.old", "1.0.012"]
    assert (root / "1.0.0.old/a").read_bytes() == b"x"


@pytest.mark.parametrize("data", [b"", b"\r\n\0binary\r"])
def test_create_clone_and_open(root, data):
    root.make_folder()
    with (root / "part").create() as file:
        file.write(memoryview(data))
    (root / "part").clone_to(root / "shard")
    with (root / "shard").open(len(data), read_ahead_to=4) as stream:
        stream.seek(2)
        assert stream.read(100) == data[2:]


def test_failed_create_leaves_nothing(root):
    root.make_folder()
    with pytest.raises(KeyboardInterrupt), (root / "part").create() as file:
        file.write(bytes(17 << 20))
        raise KeyboardInterrupt
    assert root.listing() == {}


def test_lock_excludes_until_released(root):
    with (root / "a.lock").lock(wait=False):
        assert list(root.listing()) == ["a.lock"]
        with pytest.raises(LockHeld), (root / "a.lock").lock(wait=False):
            pass
    with (root / "a.lock").lock(wait=False):
        root.remove()
    assert root.listing() == {}


def test_spellings_of_one_url():
    source = locate("gs://bucket/data/robot")
    assert locate("gs://bucket//data/./x/../robot/") == source
    assert source.contains(locate("gcs://bucket/data/robot/1.0.0"))
    assert not source.contains(locate("gs://bucket/data/robot2"))
    assert not source.contains(locate("s3://bucket/data/robot"))
    assert source.parent.parent.parent == locate("gs://bucket")
    assert str(locate("zip://a::s3://bucket/x.zip") / "b") == "zip://a/b::s3://bucket/x.zip"


def test_bad_urls():
    with pytest.raises(RldsModError, match="gs:// is not a URL"):
        locate("gs://")
    with pytest.raises(RldsModError, match="Cannot open nonsense://bucket: Protocol not known"):
        locate("nonsense://bucket/a").stat()


@pytest.mark.parametrize(("protocol", "module", "extra"), [("gs", "gcsfs", "gcs"), ("s3", "s3fs", "s3")])
def test_missing_extra_is_named(monkeypatch, protocol, module, extra):
    monkeypatch.setattr(stores, "_stores", {})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RldsModError, match=rf"pip install 'rlds_dataset_mod\[{extra}\]'"):
        locate(f"{protocol}://bucket/a").stat()


def test_chained_url(tmp_path):
    data = os.urandom(3 << 20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("robot/shard", data)
    folder = locate(f"zip://robot::file://{tmp_path}/a.zip")
    assert folder.listing()["shard"].size == len(data)
    with (folder / "shard").open(len(data), len(data)) as stream:
        assert stream.read() == data


def test_web_server_without_ranges_is_refused(tmp_path):
    pytest.importorskip("aiohttp")
    (tmp_path / "robot").mkdir()
    (tmp_path / "robot" / "shard").write_bytes(b"0123456789")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        folder = locate(f"http://127.0.0.1:{server.server_port}/robot")
        assert folder.listing() == {"shard": (folder / "shard").stat()}
        assert (folder / "absent").stat() is None
        with pytest.raises(OSError, match="ignores range requests"), (folder / "shard").open(10) as stream:
            stream.read(4)
        server.shutdown()
