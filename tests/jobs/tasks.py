"""Small datasets of labelled episodes, written by stock TFDS."""

import csv

import numpy as np

from tests.support import F, rlds_episode, rlds_features, write_dataset


def write_tasks(data_dir, splits, name="robot", shards=3, extra=None):
    """`splits` lists (id, task) pairs, or (id, task, the id whose steps it repeats)."""
    features = rlds_features(
        {"state": np.float32},
        {"task": F.Text()},
        **{key: feature for key, (feature, _) in (extra or {}).items()},
    )

    def episode(number, task, like=None):
        made = rlds_episode(like or number, [{"state": 0.1}, {"state": 0.2}], lambda t: {"task": task})
        values = {key: value for key, (_, value) in (extra or {}).items()}
        return made | {"id": number, "success": number % 3 != 2} | values

    episodes = {split: [episode(*item) for item in items] for split, items in splits.items()}
    return write_dataset(data_dir, features, episodes, name=name, shards=shards)


def sorted_by_task(ids, size):
    return [(number, f"task {number // size}") for number in ids]


def read_csv(file):
    with open(file, newline="") as stream:
        return list(csv.reader(stream))
