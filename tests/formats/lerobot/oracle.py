"""Runs in an environment of the real lerobot, with a folder as its argument.

It records a dataset in FOLDER/recorded, says so, and waits for the end of its input, as a second start would
cost seconds. It then leaves all that lerobot's reader gives for that one and for FOLDER/exports in
FOLDER/read.json, and what lerobot makes of the edited datasets in FOLDER/edited.json.
"""

import torch  # isort: skip  (It must be loaded before pyarrow.)

import json
import sys
from pathlib import Path

import numpy as np
from frames import number_of, numbered_frame
from lerobot.datasets.compute_stats import aggregate_stats
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from oracle_editing import IS_V3, examine


def plain(key, value):
    if isinstance(value, dict):
        return {name: plain(name, item) for name, item in value.items()}
    if key.endswith("camera"):
        return number_of(255 * value.permute(1, 2, 0).numpy())
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else value


def read(root):
    fps = json.loads((root / "meta/info.json").read_text())["fps"]
    dataset = LeRobotDataset("local/data", root, delta_timestamps={"action": [0, 1 / fps, 2 / fps]})
    # Decoding is slow, so of a large dataset it takes some rows from all over, and its whole end.
    rows = [row for row in range(len(dataset)) if row % 23 == 0 or row > len(dataset) - 70]
    if IS_V3:
        # As lerobot's commands for editing a dataset do.
        aggregate_stats([dataset.meta.stats, dataset.meta.stats])
    return {
        "episodes": dataset.num_episodes,
        "frames": len(dataset),
        "stats": plain("", {f"{key}.": stats for key, stats in dataset.meta.stats.items()}),
        "items": {row: plain("", dataset[row]) for row in rows},
    }


def record(root):
    camera = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {
        "observation.images.camera": camera,
        "action": {"dtype": "float32", "shape": (2,), "names": ["x", "y"]},
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["u", "v"]},
    }
    if IS_V3:
        depth = {"shape": (64, 64, 1), "info": {"is_depth_map": True}}
        features["observation.images.depth"] = camera | depth
    dataset = LeRobotDataset.create("local/data", 30, root=root, features=features)
    for episode in range(3):
        for step in range(4 + episode):
            frame = {
                "observation.images.camera": numbered_frame(8 * episode + step, 64),
                "action": np.array([episode, step], np.float32),
                "observation.state": np.array([step, episode], np.float32),
            }
            task = f"task {(2 * episode + step // 3) % 3}"
            if IS_V3:
                depth = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1) + 100 * step
                dataset.add_frame(frame | {"observation.images.depth": depth, "task": task})
            else:
                dataset.add_frame(frame, task)
        dataset.save_episode(**({"parallel_encoding": False} if IS_V3 else {}))
    if IS_V3:
        dataset.finalize()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    record(folder / "recorded")
    print("\nrecorded", flush=True)
    sys.stdin.read()
    torch.set_num_threads(1)
    (folder / "edited.json").write_text(json.dumps(examine(folder)))
    roots = [*(folder / "exports").iterdir(), folder / "recorded"]
    (folder / "read.json").write_text(json.dumps({root.name: read(root) for root in roots}))
