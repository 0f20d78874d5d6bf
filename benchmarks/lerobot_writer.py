"""Writes episodes with lerobot's own writer and its defaults. Runs in lerobot's environment.

Its arguments are a folder with one .npz file for each episode, the new dataset's folder, and the steps a
second. A real port would also pay for TensorFlow and for reading the shards.
"""

from __future__ import annotations

import io
import sys
import time
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image


def write(files: list[Path], root: Path, fps: int) -> None:
    dataset = None
    for episode in map(np.load, files):
        for jpeg, state, action in zip(episode["image"], episode["state"], episode["action"], strict=True):
            image = np.array(Image.open(io.BytesIO(jpeg)))
            if dataset is None:
                camera = {"dtype": "video", "shape": image.shape, "names": ["height", "width", "channels"]}
                vector = {"dtype": "float32", "shape": action.shape, "names": None}
                features = {"observation.images.image": camera, "observation.state": vector, "action": vector}
                dataset = LeRobotDataset.create("local/bench", fps, root=root, features=features)
            frame = {"observation.images.image": image, "observation.state": state, "action": action}
            dataset.add_frame(frame | {"task": str(episode["task"])})
        assert dataset is not None
        dataset.save_episode()
    if dataset is not None:
        dataset.finalize()


if __name__ == "__main__":
    started = time.perf_counter()
    write(sorted(Path(sys.argv[1]).glob("*.npz")), Path(sys.argv[2]), int(sys.argv[3]))
    print(f"\nSeconds after the imports: {time.perf_counter() - started}")
