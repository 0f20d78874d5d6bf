"""A dataset of many tasks, four large cameras and large numbers, and a plugin with a user's mods."""

import io

import numpy as np
from PIL import Image

from tests.support import F, write_dataset

CAMERAS = ("front", "left", "right", "top")
FIRST_TIME = 1_700_000_000_000_000_001
TASKS = [
    *("open the drawer", "open the drawer and close it", "open the drawer", "wipe   the table"),
    *(f"move block {letter}" for letter in "abcdefghijkl"),
]
PLUGIN = """
from rlds_dataset_mod.mods import EpisodeMod, ValueMod
from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, TfdsModFunction

class Mark(EpisodeMod):
    KEEPS_NAMES = True

    def edit(self, episode):
        episode["id"] = episode["id"] + 1000

class Fussy(ValueMod):
    KEYS = ["wrist"]

    def apply(self, value, leaf):
        if not value.any():
            raise ValueError("too dark")
        return value

class SkipThree(TfdsModFunction):
    @classmethod
    def mod_features(cls, features):
        return features

    @classmethod
    def mod_dataset(cls, ds):
        return ds.map(lambda episode: {**episode, "steps": episode["steps"].skip(3)})

TFDS_MOD_FUNCTIONS.update(mark=Mark, fussy=Fussy, skip_three=SkipThree)
"""


def turned_jpeg(shade):
    """White in its top left corner, with EXIF data that asks for a quarter turn."""
    picture, exif, file = Image.new("RGB", (640, 480), (shade, 90, 140)), Image.Exif(), io.BytesIO()
    picture.paste("white", (0, 0, 80, 80))
    exif[0x0112] = 6
    picture.save(file, "jpeg", exif=exif)
    return file.getvalue()


def write_lab(data_dir):
    frames = [turned_jpeg(40 * step) for step in range(3)]
    step_features = {
        "observation": {name: F.Image(shape=(480, 640, 3), encoding_format="jpeg") for name in CAMERAS},
        "action": F.Tensor(shape=(2,), dtype=np.float32),
        "seconds": F.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
        "nanoseconds": np.int64,
        "language_instruction": F.Text(),
    }

    def step(number, t):
        return {
            "observation": {name: io.BytesIO(frames[t]) for name in CAMERAS},
            "action": np.float32([3270 + number + t, t + 0.5]),
            "seconds": np.float64(1_700_000_000 + t / 8),
            "nanoseconds": FIRST_TIME + t * 10**8,
            "language_instruction": TASKS[number],
        }

    episodes = [{"id": n, "steps": [step(n, t) for t in range(3)]} for n in range(len(TASKS))]
    return write_dataset(data_dir, {"id": np.int64, "steps": F.Dataset(step_features)}, {"train": episodes})
