"""A curated merge gives the same records in a bucket as on a local disk."""

import pytest

from rlds_dataset_mod import merge_datasets
from tests.storage.buckets import open_bucket
from tests.support import read_records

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


def test_from_a_bucket_and_a_disk_to_a_bucket(robot, expected, tmp_path, monkeypatch):
    with open_bucket("s3", monkeypatch) as bucket:
        bucket.upload(robot, "data/robot/1.0.0")
        merge_datasets([f"{bucket.url}/data/robot", robot], f"{bucket.url}/out", n_workers=1, **FLAGS)
        assert read_records(bucket.download("out/twice/1.0.0", tmp_path / "download")) == read_records(
            expected
        )
