"""Small files in the three layouts, written with h5py."""

import io
import json

import h5py
import numpy as np
from PIL import Image

from tests.support import photo


def jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "jpeg", quality=90)
    return file.getvalue()


def write_demos(path, numbers=(0, 1), masks=None, task=None, states=5, steps=3):
    """robomimic's layout, or with `task` LIBERO's. Demo n's actions start with n, and an even n succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
        if task:
            data.attrs["problem_info"] = json.dumps({"language_instruction": task})
        for number in numbers:
            demo, random = data.create_group(f"demo_{number}"), np.random.default_rng(number)
            demo.attrs["num_samples"], demo.attrs["model_file"] = steps, "<mujoco/>"
            demo["actions"] = np.c_[np.full(steps, number), random.normal(size=(steps, 6))]
            demo["states"] = random.normal(size=(steps, states))
            demo["rewards"] = np.arange(steps, dtype=np.uint8)
            demo["dones"] = (np.arange(steps) > 0) * (number % 2 == 0) * 1
            frames = np.stack([photo(32, 48, number * steps + step) for step in range(steps)])
            demo.create_dataset("obs/agentview_rgb", data=frames, compression="gzip", chunks=(2, 8, 8, 1))
            demo["obs/agentview_depth"] = random.random((steps, 16, 24, 1), np.float32)
            demo["obs/joint_states"] = random.normal(size=(steps, 7)).astype(">f4")
        for name, members in (masks or {}).items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in members], "S")
    return path


def write_aloha(path, number=0, compress=False, steps=3, width=14):
    """Returns the camera's frames, as arrays or with `compress` as JPEG files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [photo(48, 64, number * steps + step) for step in range(steps)]
    with h5py.File(path, "w") as file:
        file.attrs["sim"], file.attrs["compress"] = False, compress
        file["action"] = np.full((steps, width), number, np.float32)
        file["observations/qpos"] = np.arange(steps * 14, dtype=np.float32).reshape(steps, 14)
        if compress:
            frames = [jpeg(frame) for frame in frames]
            longest = max(map(len, frames)) + 5
            padded = [np.frombuffer(frame.ljust(longest, b"\0"), np.uint8) for frame in frames]
            file["observations/images/cam_high"] = np.stack(padded)
            file["compress_len"] = np.array([[len(frame) for frame in frames]], np.float32)
        else:
            file.create_dataset("observations/images/cam_high", data=frames, chunks=(1, 48, 64, 3))
    return frames
