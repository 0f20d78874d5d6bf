"""hf:// sources, through the real huggingface_hub and a Hub on loopback."""

import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest

from rlds_dataset_mod import RldsModError, convert_dataset, modify_dataset
from rlds_dataset_mod.storage import hub as hub_module
from rlds_dataset_mod.storage import locate, remote, retries
from tests import support
from tests.storage.hub_server import open_hub

DATA = os.urandom(3 << 20)
OPTIONS = {"mods": "add_episode_id", "n_workers": 1, "quiet": True}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with open_hub(monkeypatch, tmp_path / "home") as opened:
        opened.files["folder/a b#1"] = DATA
        yield opened


@pytest.fixture
def file(hub):
    return locate(f"{hub.url}/folder/a b#1")


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between retries, on a clock that only they move."""
    taken = []
    clock = types.SimpleNamespace(sleep=taken.append, monotonic=lambda: sum(taken))
    monkeypatch.setattr(retries, "time", clock)
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.25)
    return taken


def read(file):
    with file.open(len(DATA), len(DATA)) as stream:
        return stream.read()


def write_noise(folder, shards, seed=0):
    random = np.random.default_rng(seed)
    episodes = [{"id": n, "noise": random.random(20_000, np.float32)} for n in range(24)]
    features = {"id": np.int64, "noise": support.F.Tensor(shape=(20_000,), dtype=np.float32)}
    return support.write_dataset(folder, features, {"train": episodes}, shards=shards)


def test_api_calls_do_not_grow_with_the_shards_and_bytes_move_once(hub, modify, tmp_path):
    calls = []
    for shards in (2, 24):
        source = write_noise(tmp_path / str(shards), shards)
        hub.upload(source, f"{shards}/robot/1.0.0")
        hub.api_calls.clear(), hub.downloads.clear()
        output = modify("robot", "add_episode_id", data_dir=f"{hub.url}/{shards}")
        assert support.read_records(output) == support.read_records(modify(source, "add_episode_id"))
        size = sum(map(len, support.folder_bytes(source).values()))
        assert size <= sum(hub.downloads) <= 1.1 * size
        calls.append(len(hub.api_calls))
    assert calls[0] == calls[1] <= 12


@pytest.mark.parametrize("layout", ["lerobot", "lerobot-v2.1"])
def test_api_calls_do_not_grow_with_the_episodes_of_lerobot(hub, robot, tmp_path, layout):
    pytest.importorskip("pyarrow")
    calls = []
    for count in (2, 8):
        options = {"to": layout, "fps": 5, "splits": "train", "max_episodes": count, "n_workers": 1}
        hub.upload(convert_dataset(robot, target_dir=tmp_path / str(count), **options).path, f"{count}/arm")
        hub.api_calls.clear()
        back = convert_dataset(f"{hub.url}/{count}/arm", target_dir=tmp_path / f"back{count}", n_workers=1)
        assert support.ids(back.path) == list(range(count))
        calls.append(len(hub.api_calls))
    assert calls[0] == calls[1]


def test_the_script_prints_no_library_logs_and_its_workers_make_no_api_calls(hub, robot, modify, tmp_path):
    hub.upload(robot, "robot/1.0.0")
    expected = modify("robot", "add_episode_id", data_dir=hub.url)
    calls_of_one_process = len(hub.api_calls)
    hub.api_calls.clear()
    flags = ["--dataset=robot", f"--data_dir={hub.url}", f"--target_dir={tmp_path}/script", "--n_workers=2"]
    command = [sys.executable, support.REPOSITORY / "modify_rlds_dataset.py", "--mods=add_episode_id", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert hub.endpoint not in result.stdout + result.stderr
    assert len(hub.api_calls) == calls_of_one_process
    assert support.read_records(tmp_path / "script/robot/1.0.0") == support.read_records(expected)


@pytest.mark.parametrize("has_stamps", [True, False])
def test_a_shard_replaced_by_one_of_the_same_size_is_noticed(hub, tmp_path, monkeypatch, has_stamps):
    if not has_stamps:
        monkeypatch.setattr(remote, "_STAMP_KEYS", ())
    first, second = (write_noise(tmp_path / str(seed), 2, seed) for seed in (0, 1))
    hub.upload(first, "robot/1.0.0")

    def run(**options):
        return modify_dataset(f"{hub.url}/robot", target_dir=tmp_path / "out", **OPTIONS, **options)

    run()
    hub.downloads.clear()
    assert run().status != "converted"
    assert (4 in hub.downloads) != has_stamps  # Without stamps, each record's checksum is read.
    shard = support.shard_paths(second)[1]
    assert len(hub.files[f"robot/1.0.0/{shard.name}"]) == shard.stat().st_size
    hub.files[f"robot/1.0.0/{shard.name}"] = shard.read_bytes()
    with pytest.raises(RldsModError, match="shards have changed"):
        run()
    written = support.read_examples(Path(run(overwrite=True).path))
    assert written[-1]["noise"] == support.read_examples(second)[-1]["noise"]


def test_listing_and_stat_agree_and_many_stats_cost_one_listing(hub, file):
    hub.files.update({f"videos/{number}.mp4": bytes(number) for number in range(50)})
    assert file.parent.listing() == {file.name: file.stat()}
    assert file.listing() == {} and file.parent.stat().is_folder and locate(hub.url).stat().is_folder
    hub.api_calls.clear()
    assert [locate(f"{hub.url}/videos/{n}.mp4").stat().size for n in range(50)] == list(range(50))
    assert len(hub.api_calls) <= 1
    absent = locate(f"{hub.url}/no/such")
    assert absent.stat() is None and absent.listing() == {}
    with pytest.raises(FileNotFoundError, match="no/such"):
        absent.read_bytes()


@pytest.mark.parametrize("revision", ["v2", "refs/pr/1", "refs%2Fpr%2F1"])
def test_revisions(hub, revision):
    hub.revisions[revision.replace("%2F", "/")] = {"file": b"other"}
    top = locate(f"{hub.url}@{revision}")
    assert top.name == "robots" and list(top.listing()) == ["file"]
    assert (top / "file").read_bytes() == b"other"


@pytest.mark.parametrize(
    ("route", "fault"), [("resolve", (429, {})), ("cdn", (503, {})), ("cdn", "cut"), ("cdn", (206, {}, b"x"))]
)
def test_reads_survive(hub, file, route, fault):
    hub.faults[route] += [fault] * 3
    assert read(file) == DATA and not hub.faults[route]


@pytest.mark.parametrize("headers", [{"RateLimit": '"api";r=0;t=280'}, {"Retry-After": "280"}])
def test_a_rate_limit_is_waited_out(hub, file, pauses, capsys, headers):
    hub.faults["api"].append((429, headers))
    hub.faults["resolve"].append((429, headers))
    assert list(file.parent.listing()) == [file.name] and file.read_bytes() == DATA
    assert list(map(int, pauses)) == [280, 280]
    assert "limits the rate" in capsys.readouterr().err


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "280"}, {"Retry-After": "86400"}])
def test_a_rate_limit_that_stays_ends_the_run(hub, file, pauses, headers):
    hub.faults["cdn"] += [(429, headers)] * 100
    with pytest.raises(OSError, match=r"HTTP 429.*fewer workers") as caught:
        file.read_bytes()
    assert sum(pauses) <= retries.RATE_LIMIT_PATIENCE_SECONDS and "secret" not in str(caught.value)


def test_stalled_requests_are_made_again(hub, file, monkeypatch):
    file.parent.listing()
    monkeypatch.setattr(hub_module, "SILENCE_SECONDS", 1.0)
    released = threading.Event()
    for route in ("tree", "cdn"):
        hub.faults[route].append(released.wait)
    try:
        assert list(file.parent.listing()) == [file.name] and file.read_bytes() == DATA
    finally:
        released.set()


def test_a_private_repository_needs_a_token(hub, file, monkeypatch):
    hub.token = "Bearer hf_test"
    for request in (file.stat, file.parent.listing, file.read_bytes):
        with pytest.raises(PermissionError, match=r"HTTP 401.*spelling.*HF_TOKEN"):
            request()
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert list(file.parent.listing()) == [file.name] and read(file) == DATA


def test_mistakes_are_named(hub, robot, tmp_path):
    hub.upload(robot, "robot/1.0.0")
    for source, target, message in [
        (f"{hub.url}/robt", tmp_path, "Did you mean robot"),
        (f"{hub.url}@typo/robot", tmp_path, "@typo does not exist"),
        ("hf://datasets/robots", tmp_path, "hf://datasets/OWNER/NAME"),
        (robot, f"{hub.url}/out", "can be read but not written"),
    ]:
        with pytest.raises(RldsModError, match=message):
            modify_dataset(source, target_dir=target, **OPTIONS)
