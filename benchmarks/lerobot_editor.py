"""Edits a dataset with lerobot's own tools. Runs in lerobot's environment.

Its arguments are `delete` or `merge`, the new dataset's folder, and the sources.
"""

from __future__ import annotations

import os
import sys

from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

if __name__ == "__main__":
    work, target, *sources = sys.argv[1:]
    before = sum(os.times()[:4])
    datasets = [LeRobotDataset("local/bench", source) for source in sources]
    if work == "delete":
        delete_episodes(datasets[0], [1], target, "local/edited")
    else:
        merge_datasets(datasets, "local/edited", target)
    print(f"\nCPU seconds after the imports: {sum(os.times()[:4]) - before}")
