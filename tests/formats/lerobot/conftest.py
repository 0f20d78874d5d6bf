import importlib.util
import itertools
from pathlib import Path

import numpy as np
import pytest

collect_ignore_glob = [] if all(map(importlib.util.find_spec, ("av", "pyarrow"))) else ["test_*.py"]


@pytest.fixture
def convert(tmp_path):
    """Converts a dataset in this process, each time to a new place, and returns the new folder."""
    from rlds_dataset_mod import convert_dataset

    numbers = itertools.count()

    def run(source, to="rlds", **options):
        options = {"n_workers": 1, "target_dir": tmp_path / f"out{next(numbers)}", **options}
        return Path(convert_dataset(source, to=to, **options).path)

    return run


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """3 `train` and 2 `val` episodes with a feature of every kind, of random values."""
    from tests.formats.lerobot.frames import numbered_frame
    from tests.support import F, photo, rlds_episode, rlds_features, write_dataset

    random = np.random.default_rng(0)
    features = rlds_features(
        {
            "camera": F.Image(shape=(32, 32, 3), encoding_format="jpeg", doc="Main camera."),
            "odd_camera": F.Image(shape=(33, 35, 3), encoding_format="png"),
            "tensor_camera": F.Tensor(shape=(32, 32, 3), dtype=np.uint8, encoding="zlib"),
            "depth": F.Image(shape=(18, 16, 1), dtype=np.uint16),
            "float_depth": F.Image(shape=(18, 16, 1), dtype=np.float32),
            "flat_depth": F.Tensor(shape=(18, 16), dtype=np.float32),
            "integer_depth": F.Tensor(shape=(18, 16, 1), dtype=np.int32),
            "mask": F.Image(shape=(18, 16, 3), encoding_format="png"),
            "state": F.Tensor(shape=(2,), dtype=np.float32),
            "gripper": F.Tensor(shape=(1,), dtype=np.float32),
            "pose": F.Tensor(shape=(2, 3), dtype=np.float32),
            "precise": F.Tensor(shape=(2,), dtype=np.float64, encoding="bytes"),
            "image_time": np.float32,
            "points": F.Tensor(shape=(None, 2), dtype=np.float32, encoding="bytes"),
            "words": F.Tensor(shape=(2,), dtype=np.str_),
            "objects": F.Sequence(F.Tensor(shape=(), dtype=np.int32)),
        },
        {
            "language_instruction": F.Text(),
            "note": F.Text(),
            "timestamp": np.int64,
            "phase": F.ClassLabel(names=["reach", "grasp"]),
        },
        episode_metadata={"file_path": F.Text(), "goal": F.Image(shape=(16, 16, 3))},
    )

    def floats(*shape):
        return random.standard_normal(shape, np.float32)

    def observation(number):
        return {
            "camera": numbered_frame(number),
            "odd_camera": np.pad(numbered_frame(number), [(0, 1), (0, 3), (0, 0)], "edge"),
            "tensor_camera": numbered_frame(number),
            "depth": random.integers(65536, size=(18, 16, 1), dtype=np.uint16),
            "float_depth": floats(18, 16, 1),
            "flat_depth": floats(18, 16),
            "integer_depth": random.integers(-9, 100_000, (18, 16, 1), np.int32),
            "mask": random.integers(256, size=(18, 16, 3), dtype=np.uint8),
            "state": floats(2),
            "gripper": floats(1),
            "pose": floats(2, 3),
            "precise": random.standard_normal(2),
            "image_time": floats(),
            "points": floats(1 + number % 3, 2),
            "words": np.array(["a", f"b{number}"], object),
            "objects": list(range(number % 3)),
        }

    def episode(number):
        return rlds_episode(
            number,
            [observation(8 * number + t) for t in range(1 + number)],
            lambda t: {
                "language_instruction": f"把 cup {number % 2} {t // 2}" * (number != 2),
                "note": f"note {t}",
                "timestamp": 2**60 + t,
                "phase": t % 2,
            },
            episode_metadata={"file_path": f"/raw/{number}.npz", "goal": photo(16, 16, number)},
        )

    splits = {"train": list(map(episode, range(3))), "val": list(map(episode, (3, 4)))}
    return write_dataset(tmp_path_factory.mktemp("varied"), features, splits, citation="@misc{varied}")
