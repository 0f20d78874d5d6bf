"""Small stand-ins for the public datasets that docs/recipes.md names, with their keys and dtypes."""

import json

import h5py
import numpy as np

from tests.support import F, photo, write_dataset

STEPS = 6


def _vector(width, dtype=np.float32):
    return F.Tensor(shape=(width,), dtype=dtype)


def write_libero(folder, regenerated):
    """Two tasks of 12 demonstrations. Action 2 of each is idle, and the gripper is -1 or 1.

    Frame t is what the robot sees before action t. LIBERO's own files have it in the row of action t - 1.
    """
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for task in ("open the drawer", "pick up the bowl"):
        with h5py.File(folder / f"{task.replace(' ', '_')}_demo.hdf5", "w") as file:
            data = file.create_group("data")
            if not regenerated:
                data.attrs["problem_info"] = json.dumps({"language_instruction": task})
            for number in range(12):
                actions = np.c_[random.uniform(-1, 1, (STEPS, 6)), [-1, -1, -1, 1, 1, -1]]
                actions[2, :6] = 0
                demo = data.create_group(f"demo_{number}")
                demo["actions"], demo["states"] = actions, np.arange(STEPS)[:, None] * 1.0
                demo["rewards"] = demo["dones"] = np.uint8(np.arange(STEPS) == STEPS - 1)
                for name, width in (("ee_states", 6), ("gripper_states", 2), ("joint_states", 7)):
                    demo[f"obs/{name}"] = random.normal(size=(STEPS, width))
                for name in ("agentview_rgb", "eye_in_hand_rgb"):
                    demo[f"obs/{name}"] = [photo(64, 64, step + (not regenerated)) for step in range(STEPS)]


def write_bridge(data_dir):
    random = np.random.default_rng(1)
    observation = {"state": _vector(7), "image_0": F.Image(shape=(64, 64, 3), encoding_format="jpeg")}
    features = {"action": _vector(7), "observation": observation, "language_instruction": F.Text()}

    def step(number):
        return {
            "action": np.float32([*random.normal(size=6), random.choice([0, 0.02, 0.4, 0.6, 0.97, 1])]),
            "observation": {"state": np.float32(random.normal(size=7)), "image_0": photo(64, 64)},
            "language_instruction": "" if number == 1 else "wipe the pan",
        }

    episodes = [{"steps": [step(number) for _ in range(STEPS)]} for number in range(6)]
    splits = {"train": episodes[:4], "val": episodes[4:]}
    return write_dataset(data_dir, {"steps": F.Dataset(features)}, splits, name="bridge_orig")


def write_droid(data_dir):
    """Odd episodes are failures."""
    random = np.random.default_rng(2)
    widths = {
        "action_dict": {"cartesian_velocity": 6, "cartesian_position": 6, "gripper_position": 1},
        "observation": {"cartesian_position": 6, "gripper_position": 1},
    }
    features = {
        name: {key: _vector(n, np.float64) for key, n in part.items()} for name, part in widths.items()
    }
    features |= {"action": _vector(7, np.float64), "language_instruction": F.Text()}

    def step():
        values = {name: {key: random.random(n) for key, n in part.items()} for name, part in widths.items()}
        return values | {"action": random.random(7), "language_instruction": ""}

    def path(n):
        folder = f"LAB/{'failure' if n % 2 else 'success'}/2023-05-04/Thu_May__4_13:41:{33 + n}_2023"
        return f"/nfs/r2d2/r2d2-data-full/{folder}/trajectory.h5"

    episodes = [
        {
            "steps": [step() for _ in range(STEPS)],
            "episode_metadata": {"file_path": path(n)},
        }
        for n in range(4)
    ]
    top_level = {"steps": F.Dataset(features), "episode_metadata": {"file_path": F.Text()}}
    return write_dataset(data_dir, top_level, {"train": episodes}, name="droid")


def write_recordings(folder):
    random = np.random.default_rng(3)
    for day in ("monday", "tuesday"):
        (folder / day).mkdir(parents=True)
        for number in range(5):
            arrays = {name: np.float32(random.normal(size=(STEPS, 7))) for name in ("actions", "states")}
            frames = [photo(64, 64, random.integers(1000)) for _ in range(STEPS)]
            np.savez(folder / day / f"{number}.npz", frames=frames, task=f"task {number % 2}", **arrays)
