"""open_dataset, on a dataset that stock TFDS wrote."""

import numpy as np
import pytest

from rlds_dataset_mod import DataError, open_dataset, write_dataset
from tests.support import read_episodes, shard_paths


def test_episodes_by_split_index_and_slice(robot):
    dataset = open_dataset("robot", data_dir=robot.parents[1])
    assert {split: len(episodes) for split, episodes in dataset.items()} == {"train": 12, "val": 3}
    assert dataset.schema.leaf("wrist_image").shape == (72, 96, 3)
    train, steps = dataset["train"], read_episodes(robot)[7]["steps"]
    for key in ("image", "wrist_image", "state"):
        assert np.array_equal(train[7][key], [step["observation"][key] for step in steps])
    for chosen in (slice(None), slice(3, 9), slice(None, None, -5), slice(5, 2)):
        assert [episode["id"] for episode in train[chosen]] == list(range(12))[chosen]
    assert dataset["val"][-1]["id"] == 14
    with pytest.raises(IndexError, match="no episode 12 among the 12 episodes of split train"):
        train[12]
    with pytest.raises(KeyError, match="train, val"):
        dataset["test"]


def test_only_the_episode_asked_for_is_read(robot_copy):
    last = shard_paths(robot_copy)[-1]
    last.write_bytes(last.read_bytes()[:-10])
    train = open_dataset(robot_copy)["train"]
    assert train[10]["id"] == 10
    with pytest.raises(DataError, match="episode 11"):
        train[11]


def test_what_it_reads_can_be_written(robot, tmp_path):
    summary = write_dataset(open_dataset(robot)["val"], tmp_path, "copy", features={"*image": "png"})
    np.testing.assert_equal(read_episodes(summary.path), read_episodes(robot, "val"))
