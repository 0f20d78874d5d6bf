"""Conversions from and to buckets, held against conversions on disk and read back by stock TFDS."""

import math
import subprocess

import pytest

from rlds_dataset_mod import RldsModError, modify_dataset
from rlds_dataset_mod.storage import retries
from tests.storage.buckets import open_bucket
from tests.support import command_line, folder_bytes, read_episodes, read_records, run_command

MODS = "filter_success,resize_and_jpeg_encode(size=48)"
SOURCE, OUTPUT = "data/robot/1.0.0", "out/robot/1.0.0"


@pytest.fixture(params=["gs", "s3"])
def bucket(request, monkeypatch, robot):
    with open_bucket(request.param, monkeypatch) as opened:
        opened.upload(robot, SOURCE)
        yield opened


@pytest.fixture
def flags(bucket):
    urls = {"data_dir": f"{bucket.url}/data", "target_dir": f"{bucket.url}/out"}
    return {"dataset": "robot", "mods": MODS, "n_workers": 1, **urls}


@pytest.fixture
def check_output(bucket, robot, modify, tmp_path):
    def check(mods=MODS):
        assert bucket.keys("out/") == bucket.keys(f"{OUTPUT}/")
        output, expected = bucket.download(OUTPUT, tmp_path / "download"), modify(robot, mods)
        for split in ("train", "val"):
            assert read_records(output, split) == read_records(expected, split)
        return output

    return check


def only_on(protocol):
    """For slow tests of steps that do not depend on the store."""
    return pytest.mark.parametrize("bucket", [protocol], indirect=True)


def is_write(name):
    return lambda e: e.method in ("PUT", "POST") and (name in e.path or name.encode() in e.head)


def test_bucket_to_bucket_moves_each_byte_once(bucket, flags, robot, check_output):
    assert modify_dataset(**flags | {"mods": "add_episode_id"}).status == "converted"
    output = check_output("add_episode_id")
    assert [episode["episode_id"] for episode in read_episodes(output)] == list(range(12))
    source_bytes = sum(map(len, folder_bytes(robot, "*.tfrecord*").values()))
    output_bytes = sum(map(len, folder_bytes(output).values()))
    assert source_bytes <= bucket.proxy.fetched() < 1.01 * source_bytes
    assert output_bytes <= bucket.proxy.uploaded() < 1.05 * output_bytes
    writes = [exchange for exchange in bucket.proxy.exchanges if is_write(f"{OUTPUT}/")(exchange)]
    assert is_write("dataset_info.json")(writes[-1])

    bucket.proxy.exchanges.clear()
    assert modify_dataset(**flags | {"mods": "add_episode_id"}).status == "already_done"
    assert {exchange.method for exchange in bucket.proxy.exchanges} <= {"GET", "HEAD"}


def test_streams_anonymously_through_faults(bucket, flags, robot, modify, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    bucket.put(f"{SOURCE}/LICENSE", b"free")
    faults = [
        bucket.proxy.inject(kind, lambda exchange: exchange.range, times=2, skip=3)
        for kind in ("drop", "cut", "short", 429, 503)
    ]
    summary = modify_dataset(**flags | {"target_dir": tmp_path / "streamed", "on_error": "skip"})
    assert [fault.hits for fault in faults] == [2] * 5
    assert folder_bytes(summary.path, "*.tfrecord*") == folder_bytes(modify(robot, MODS), "*.tfrecord*")
    assert folder_bytes(summary.path)["LICENSE"] == b"free"


@only_on("gs")
def test_outage_is_not_skipped_and_work_is_kept(bucket, flags, check_output, monkeypatch, capsys):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    outage = bucket.proxy.inject(500, lambda e: e.range and e.range[1] > 64 and "val" in e.path, math.inf)
    with pytest.raises(OSError, match=r"still failing.*robot-val"):
        modify_dataset(**flags, on_error="skip")
    assert bucket.keys(f"{OUTPUT}/") == []
    outage.times = 0
    modify_dataset(**flags, on_error="skip")
    assert "Resuming: 12 of 15 episodes" in capsys.readouterr().out
    check_output()


@only_on("gs")
def test_killed_while_publishing(bucket, flags, check_output):
    with subprocess.Popen(command_line("modify", **flags)) as process:
        bucket.proxy.inject(process.kill, is_write(f"{OUTPUT}/robot-val"))
    assert process.returncode == -9
    assert bucket.keys(f"{OUTPUT}/") and not bucket.keys(f"{OUTPUT}/dataset_info.json")
    bucket.proxy.exchanges.clear()
    assert modify_dataset(**flags).status == "converted"
    assert not any(map(is_write(".part"), (e for e in bucket.proxy.exchanges if e.uploaded)))
    check_output()


@only_on("s3")
def test_job_array_publishes_once(bucket, flags, check_output):
    assert modify_dataset(**flags, num_jobs=3, job_index=1).status == "waiting"
    lines = [command_line("modify", **flags, num_jobs=3, job_index=index) for index in (0, 2)]
    assert [job.wait() for job in list(map(subprocess.Popen, lines))] == [0, 0]
    assert sum(map(is_write(f"{OUTPUT}/dataset_info.json"), bucket.proxy.exchanges)) == 1
    check_output()


@only_on("gs")
def test_second_run_is_kept_out_and_overwrite_replaces(bucket, flags, check_output):
    refusals = []

    def intrude():
        with pytest.raises(RldsModError, match="Another run is writing") as refusal:
            modify_dataset(**flags, overwrite=True)
        refusals.append(refusal)

    bucket.proxy.inject(intrude, is_write(".part"))
    modify_dataset(**flags, max_episodes=2)
    assert refusals
    with pytest.raises(RldsModError, match="already holds a different dataset"):
        modify_dataset(**flags, max_episodes=1)
    modify_dataset(**flags, overwrite=True)
    check_output()


def test_refusal_is_one_message(bucket, flags):
    bucket.proxy.inject(403, times=math.inf)
    result = run_command("modify", **flags)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: {bucket.url}/data/robot: access denied")
    assert result.stderr.count("\n") == 1


def test_misspelt_dataset_and_overlap(bucket, flags):
    with pytest.raises(RldsModError, match=r"Did you mean robot\?"):
        modify_dataset(**flags | {"dataset": "robbot"})
    with pytest.raises(RldsModError, match="overlaps the source"):
        modify_dataset(**flags | {"target_dir": f"{bucket.url}//out/../data/"}, overwrite=True)
