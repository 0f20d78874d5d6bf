"""A curated merge gives the same records on Ray and in a bucket as on a local disk."""

import psutil
import pytest

from rlds_dataset_mod import merge_datasets
from tests.storage.buckets import open_bucket
from tests.support import folder_bytes, read_records, run_command

FLAGS = {
    "output_name": "twice",
    "mods": "drop_duplicates,limit_episodes(2,per='language_instruction',seed=1)",
    "splits": "train[2:]",
    "shuffle": True,
}


@pytest.fixture
def expected(robot, tmp_path):
    summary = merge_datasets([robot, robot], tmp_path / "local", n_workers=1, **FLAGS)
    assert summary.splits == {"train": 8}
    return summary.path


def test_on_ray(robot, expected, tmp_path):
    if any(stats.isup and "loopback" not in stats.flags for stats in psutil.net_if_stats().values()):
        pytest.skip("Ray probes outside addresses, so it needs loopback as the only network")
    pytest.importorskip("ray")
    result = run_command("merge", robot, robot, target_dir=tmp_path, executor="ray", n_workers=2, **FLAGS)
    assert result.returncode == 0, result.stderr
    assert folder_bytes(tmp_path / "twice" / "1.0.0") == folder_bytes(expected)


def test_from_a_bucket_and_a_disk_to_a_bucket(robot, expected, tmp_path, monkeypatch):
    with open_bucket("s3", monkeypatch) as bucket:
        bucket.upload(robot, "data/robot/1.0.0")
        merge_datasets([f"{bucket.url}/data/robot", robot], f"{bucket.url}/out", n_workers=1, **FLAGS)
        assert read_records(bucket.download("out/twice/1.0.0", tmp_path / "download")) == read_records(
            expected
        )
