"""Two small datasets, and arguments for `make_interleaved_dataset` that read them."""

import numpy as np
import tensorflow as tf

from tests.support import F, photo, write_dataset

SIDE = 40
TRAIN_LENGTHS, UNLABELLED = (6, 7, 5, 6), 2


def write_arms(data_dir):
    """`arm` has a split `val`; `short_arm` has none, and 12 episodes. An instruction names its episode."""
    rng = np.random.default_rng(0)
    jpeg = F.Image(shape=(SIDE, SIDE, 3), encoding_format="jpeg")
    observation = {
        "left": jpeg,
        "right": jpeg,
        "raw": F.Tensor(shape=(SIDE, SIDE, 3), dtype=np.uint8),
        "depth": F.Image(shape=(SIDE, SIDE, 1), dtype=np.uint16),
        "raw_depth": F.Tensor(shape=(SIDE, SIDE, 1), dtype=np.float32),
        "state": F.Tensor(shape=(3,), dtype=np.float64),
        "packed": F.Tensor(shape=(2,), dtype=np.float32, encoding="zlib"),
    }
    step = {"observation": observation, "action": F.Tensor(shape=(4,), dtype=np.float32), "text": F.Text()}
    features = {"steps": F.Dataset(step), "episode_metadata": {"gain": np.float32}}

    def episode(number, length):
        def observe():
            pictures = {key: photo(SIDE, SIDE, rng.integers(1 << 30)) for key in ("left", "right", "raw")}
            grey = pictures["raw"][..., :1]
            numbers = {"state": rng.normal(size=3), "packed": rng.normal(size=2).astype(np.float32)}
            return (
                pictures | numbers | {"depth": grey.astype("u2") * 200, "raw_depth": grey.astype("f4") / 50}
            )

        steps = [
            {
                "observation": observe(),
                "action": np.float32([*rng.normal(size=2), 0.5, rng.random()]),
                "text": "" if number == UNLABELLED or t == 3 else f"épisode {number}",
            }
            for t in range(length)
        ]
        return {"steps": steps, "episode_metadata": {"gain": 1 + number / 4}}

    splits = {"train": [episode(*pair) for pair in enumerate(TRAIN_LENGTHS)], "val": [episode(9, 6)]}
    write_dataset(data_dir, features, splits, name="arm", shards=1)
    write_dataset(
        data_dir, features, {"train": [episode(n, 3) for n in range(12)]}, name="short_arm", shards=2
    )


def standardize(trajectory):
    """Drops the first step, reads metadata, and loops and branches as only AutoGraph can."""
    trajectory = tf.nest.map_structure(lambda values: values[1:], trajectory)
    action = trajectory["action"]
    gain = trajectory["traj_metadata"]["episode_metadata"]["gain"][:, None]
    gripper = tf.scan(tf.maximum, action[:, 3:])
    if tf.shape(action)[0] > 5:
        gripper = 1 - gripper
    trajectory["action"] = tf.concat([action[:, :2] * gain, action[:, 2:3], gripper], axis=1)
    trajectory["language_instruction"] = trajectory["text"]
    return trajectory


def dataset(data_dir, name="arm", **changes):
    return {
        "name": name,
        "data_dir": str(data_dir),
        "standardize_fn": standardize,
        "image_obs_keys": {"primary": "left", "wrist": None},
        "state_obs_keys": ["state", None],
        "language_key": "language_instruction",
        "action_proprio_normalization_type": "bounds_q99",
        "absolute_action_mask": [False, False, False, True],
        "action_normalization_mask": [True, True, True, False],
    } | changes


def arguments(*datasets, chunks=None, frames=None, **changes):
    return {
        "dataset_kwargs_list": list(datasets),
        "train": True,
        "shuffle_buffer_size": 10,
        "traj_transform_kwargs": {"skip_unlabeled": True, "goal_relabeling_strategy": "uniform"}
        | (chunks or {}),
        "frame_transform_kwargs": {"resize_size": (32, 36)} | (frames or {}),
    } | changes


def swap_cameras(trajectory):
    trajectory = standardize(trajectory)
    seen = trajectory["observation"]
    pair = seen["left"], seen["right"]
    seen["left"], seen["right"] = tf.cond(tf.random.uniform([]) > 0.5, lambda: pair, lambda: pair[::-1])
    return trajectory


def unpack(trajectory):
    raw = tf.io.decode_compressed(trajectory["observation"]["packed"], "ZLIB")
    trajectory["observation"]["state"] = tf.reshape(tf.io.decode_raw(raw, tf.float32), (-1, 2))
    return standardize(trajectory)


def moves_forward(sample):
    return tf.reduce_any(sample["action"][0, 0] > -0.2)


def cases(data_dir):
    """Arguments on which any loader must agree with ours, by name."""
    chunks = {"window_size": 2, "future_action_window_size": 2}
    pictures = {
        "image_obs_keys": {"primary": "raw"},
        "depth_obs_keys": {"primary": "depth", "raw": "raw_depth", "wrist": None},
        "standardize_fn": unpack,
    }
    like_droid = {
        "standardize_fn": swap_cameras,
        "dataset_frame_transform_kwargs": {"chunk_filter_fn": moves_forward},
        "action_proprio_normalization_type": "bounds",
        "state_obs_keys": [],
    }
    return {
        "mixture": arguments(
            dataset(data_dir, action_proprio_normalization_type="normal"),
            dataset(data_dir, "short_arm"),
            chunks={"window_size": 2, "future_action_window_size": 1, "max_action": 2.2},
            sample_weights=[1.0, 0.3],
            balance_weights=True,
        ),
        "validation": arguments(dataset(data_dir), chunks=chunks, train=False),
        "depth and arrays": arguments(
            dataset(data_dir, **pictures),
            chunks={"goal_relabeling_strategy": None, "skip_unlabeled": False},
            # On depth that is stored as an image, OpenVLA fails in training and when it resizes.
            train=False,
            frames={"depth_resize_size": {"raw": (20, 24)}},
        ),
        "like DROID": arguments(dataset(data_dir, **like_droid), chunks=chunks),
    }
