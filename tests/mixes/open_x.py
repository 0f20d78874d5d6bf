"""One tiny episode a split of each dataset in the packaged mixes, with its real cameras and odd keys."""

import itertools
import json
from typing import NamedTuple

import numpy as np

from tests.support import F, photo, write_dataset

LONG = "_converted_externally_to_rlds"


def tensor(*shape, dtype=np.float32, encoding="none"):
    return F.Tensor(shape=shape, dtype=dtype, encoding=encoding)


def cameras(names, height, width, encoding=None):
    return {name: F.Image(shape=(height, width, 3), encoding_format=encoding) for name in names.split()}


class Real(NamedTuple):
    observation: dict
    step: dict
    episode: dict
    splits: tuple
    version: str


def google(observation, splits=("train", "test"), action=None, **episode):
    """Language inside the observation, and a dict of actions."""
    language = {
        "natural_language_embedding": tensor(512),
        "natural_language_instruction": tensor(dtype=np.str_),
    }
    action = action or {"world_vector": tensor(3), "rotation_delta": tensor(3), "open_gripper": np.bool_}
    return Real(observation | language, {"action": action}, episode, splits, "0.1.0")


def contributed(observation, splits=("train",), version="0.1.0", step=None, metadata=None):
    """Language beside the observation, and a vector of actions."""
    step = {"action": tensor(7), "language_instruction": F.Text(), "language_embedding": tensor(512)} | (
        step or {}
    )
    episode = {"episode_metadata": {"file_path": F.Text(), **(metadata or {})}}
    return Real(observation, step, episode, splits, version)


def two_pngs(height, width, state, **step):
    return contributed(
        cameras("image wrist_image", height, width, "png") | {"state": tensor(state)}, step=step
    )


def one_png(height, width, state):
    return contributed(cameras("image", height, width, "png") | {"state": tensor(state)})


FMB_CAMERAS = "image_side_1 image_side_2 image_wrist_1 image_wrist_2"
DATASETS = {
    "fractal20220817_data": google(
        cameras("image", 256, 320, "jpeg")
        | {"orientation_box": tensor(2, 3), "workspace_bounds": tensor(3, 3)},
        ("train",),
        aspects={"success": np.bool_, "has_aspects": np.bool_},
        attributes={"task_family_name": tensor(dtype=np.str_)},
    ),
    "bridge": google(cameras("image", 480, 640) | {"state": tensor(7)}),
    "kuka": google(
        cameras("image", 512, 640, "jpeg")
        | {
            "clip_function_input/base_pose_tool_reached": tensor(7, encoding="zlib"),
            "clip_function_input/workspace_bounds": tensor(3, 3, encoding="zlib"),
            **{
                name: tensor(1, encoding="zlib") for name in ("gripper_closed", "height_to_bottom", "task_id")
            },
        },
        ("train",),
        success=np.bool_,
    ),
    "taco_play": google(
        cameras("rgb_static", 150, 200)
        | cameras("rgb_gripper", 84, 84)
        | {"depth_static": tensor(150, 200), "depth_gripper": tensor(84, 84), "robot_obs": tensor(15)}
        | {"structured_language_instruction": tensor(dtype=np.str_)}
    ),
    "jaco_play": google(cameras("image image_wrist", 224, 224) | {"joint_pos": tensor(8)}),
    "berkeley_cable_routing": google(
        cameras("image top_image wrist225_image wrist45_image", 128, 128) | {"robot_state": tensor(7)}
    ),
    "roboturk": google(cameras("front_rgb", 480, 640)),
    "nyu_door_opening_surprising_effectiveness": google(cameras("image", 720, 960)),
    "viola": google(cameras("agentview_rgb eye_in_hand_rgb", 224, 224) | {"ee_states": tensor(16)}),
    "berkeley_autolab_ur5": google(
        cameras("image hand_image", 480, 640)
        | {"image_with_depth": F.Image(shape=(480, 640, 1), dtype=np.float32), "robot_state": tensor(15)}
    ),
    "toto": google(cameras("image", 480, 640) | {"state": tensor(7)}),
    "language_table": Real(
        cameras("rgb", 360, 640, "jpeg")
        | {"effector_translation": tensor(2), "instruction": tensor(512, dtype=np.int32)},
        {"action": tensor(2)},
        {"episode_id": tensor(dtype=np.str_)},
        ("train",),
        "0.1.0",
    ),
    f"stanford_hydra_dataset{LONG}": two_pngs(240, 320, 27, is_dense=np.bool_),
    f"austin_buds_dataset{LONG}": two_pngs(128, 128, 24),
    f"nyu_franka_play_dataset{LONG}": contributed(
        cameras("image image_additional_view", 128, 128, "png")
        | {name: tensor(128, 128, 1, dtype=np.int32) for name in ("depth", "depth_additional_view")}
        | {"state": tensor(13)},
        ("train", "val"),
    ),
    f"furniture_bench_dataset{LONG}": contributed(
        cameras("image wrist_image", 224, 224, "jpeg") | {"state": tensor(35)},
        step={"skill_completion": tensor()},
    ),
    f"ucsd_kitchen_dataset{LONG}": one_png(480, 640, 21),
    f"austin_sailor_dataset{LONG}": two_pngs(128, 128, 8),
    f"austin_sirius_dataset{LONG}": two_pngs(84, 84, 8, action_mode=tensor(1), intv_label=tensor(1)),
    "bc_z": google(
        cameras("image", 171, 213, "jpeg")
        | {"episode_success": tensor(), "present/autonomous": np.int64, "present/xyz": tensor(3)},
        ("train", "val"),
        action={"future/xyz_residual": tensor(30), "future/target_close": tensor(10, dtype=np.int64)},
    ),
    f"dlr_edan_shared_control{LONG}": one_png(360, 640, 7),
    f"iamlab_cmu_pickup_insert{LONG}": contributed(
        cameras("image", 360, 640, "png") | cameras("wrist_image", 240, 320, "png") | {"state": tensor(20)}
    ),
    "utaustin_mutex": two_pngs(128, 128, 24),
    "berkeley_fanuc_manipulation": two_pngs(224, 224, 13),
    "cmu_stretch": one_png(128, 128, 4),
    "dobbe": contributed(
        cameras("wrist_image", 256, 256, "jpeg") | {"quat": tensor(4), "state": tensor(7)},
        version="0.0.1",
        step={"language_instruction": tensor(dtype=np.str_)},
    ),
    "fmb": contributed(
        cameras(FMB_CAMERAS, 256, 256, "jpeg")
        | {f"{name}_depth": tensor(256, 256) for name in FMB_CAMERAS.split()}
        | {"color_id": F.Scalar(np.uint8), "primitive": tensor(dtype=np.str_), "eef_pose": tensor(7)},
        version="0.0.1",
        metadata={"episode_language_embedding": tensor(512)},
    ),
    "droid": contributed(
        cameras("exterior_image_1_left exterior_image_2_left wrist_image_left", 180, 320, "jpeg")
        | {"cartesian_position": tensor(6, dtype=np.float64)},
        version="1.0.0",
        step={
            "action": tensor(7, dtype=np.float64),
            "action_dict": {"gripper_position": tensor(1, dtype=np.float64)},
            "language_instruction_2": F.Text(),
        },
    ),
}


def write_open_x(data_dir):
    seeds = itertools.count()
    for name, real in DATASETS.items():
        flags = dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_)
        steps = F.Dataset({"observation": real.observation, "reward": tensor(), **flags, **real.step})
        features = F.FeaturesDict({"steps": steps, **real.episode})
        splits = {split: [_value(features, seeds)] for split in real.splits}
        if name == "kuka":
            splits["train"] = [_value(features, seeds) | {"success": success} for success in (False, True)]
        folder = write_dataset(data_dir, features, splits, name=name, version=real.version)
        if name == "bridge":
            assert "encodingFormat" not in json.dumps(features.to_json())
        if name == "dobbe":  # Its folder also holds shards of another upload.
            (folder / "dobbe-train.tfrecord-00000-of-01024").write_bytes(b"stale")
        if name == "language_table":
            (folder.parent / "captions" / "0.1.0").mkdir(parents=True)


def _value(feature, seeds):
    if isinstance(feature, F.Dataset):
        return [_value(feature.feature, seeds) for _ in range(2)]
    if isinstance(feature, F.FeaturesDict):
        return {key: _value(inner, seeds) for key, inner in feature.items()}
    seed = next(seeds)
    if np.dtype(feature.np_dtype).kind in "OUS":
        return f"pick up №{seed}"
    if len(feature.shape) >= 2 and feature.shape[0] >= 64:
        picture = photo(*feature.shape[:2], seed, feature.shape[2] if len(feature.shape) == 3 else 1)
        return picture.reshape(feature.shape).astype(feature.np_dtype)
    return np.asarray(np.random.default_rng(seed).uniform(0, 200, feature.shape)).astype(feature.np_dtype)
