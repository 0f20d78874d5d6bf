"""Prints how many random samples a second one process reads from a LeRobot dataset.

Its arguments are the dataset's folder, the number of samples, and "ours" or one of lerobot's video backends.
With a backend, it runs in lerobot's environment. Both give uint8 frames and a chunk of actions.
"""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Sequence

FPS, HORIZON = 10, 8


def open_dataset(folder: str, reader: str) -> Sequence[object]:
    if reader == "ours":
        from rlds_dataset_mod.torch import StepDataset

        return StepDataset(folder, horizon=HORIZON)  # type: ignore[return-value]
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    chunk = {"action": [step / FPS for step in range(HORIZON)]}
    return LeRobotDataset(
        "local/bench", folder, delta_timestamps=chunk, video_backend=reader, return_uint8=True
    )


if __name__ == "__main__":
    dataset, count = open_dataset(sys.argv[1], sys.argv[3]), int(sys.argv[2])
    numbers = random.Random(0).choices(range(len(dataset)), k=count + count // 10)
    for number in numbers[count:]:  # Opens the decoders.
        dataset[number]
    started, cpu_started = time.perf_counter(), time.process_time()
    for number in numbers[:count]:
        dataset[number]
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    print(f"\nSamples a second: {count / seconds}\nCPU ms a sample: {1000 * cpu_seconds / count}")
