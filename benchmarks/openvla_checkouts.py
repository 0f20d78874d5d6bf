"""Imports the loader of a real OpenVLA checkout, without the models that its package imports first."""

from __future__ import annotations

import importlib
import os
import sys
import types
from pathlib import Path

VARIABLE = "OPENVLA_CHECKOUTS"
HOW = (
    f"{VARIABLE} must name a folder with checkouts of openvla, openvla-oft and dlimp_openvla; "
    "see docs/openvla.md"
)
# Their __init__ files import PyTorch, timm and transformers, none of which the loader uses.
_SKIPPED_PACKAGES = ("prismatic", "prismatic.vla", "prismatic.vla.datasets")


def checkouts() -> Path | None:
    return Path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None


def import_loader(folder: Path, project: str) -> types.ModuleType:
    """`prismatic.vla.datasets.rlds` of "openvla" or "openvla-oft", with its `oxe` tables."""
    sys.path += [
        path for name in ("dlimp_openvla", "packages") if (path := str(folder / name)) not in sys.path
    ]
    for name in [name for name in sys.modules if name.partition(".")[0] == "prismatic"]:
        del sys.modules[name]  # Both projects call their package that.
    for name in _SKIPPED_PACKAGES:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder.joinpath(project, *name.split(".")))]
    importlib.import_module("prismatic.vla.datasets.rlds.oxe")
    return sys.modules["prismatic.vla.datasets.rlds"]


def stock_arguments(
    loader: types.ModuleType, data_dir: Path, mixture: list[tuple[str, float]], size: int, buffer: int
) -> dict:
    """What OpenVLA-OFT's RLDSDataset passes for LIBERO, without augmentation."""
    datasets, weights = loader.oxe.get_oxe_dataset_kwargs_and_weights(
        data_dir,
        mixture,
        load_camera_views=("primary", "wrist"),
        action_proprio_normalization_type="bounds_q99",
    )
    return {
        "dataset_kwargs_list": datasets,
        "sample_weights": weights,
        "balance_weights": True,
        "train": True,
        "shuffle_buffer_size": buffer,
        "traj_transform_kwargs": {
            "window_size": 1,
            "future_action_window_size": 7,
            "skip_unlabeled": True,
            "goal_relabeling_strategy": "uniform",
        },
        "frame_transform_kwargs": {"resize_size": (size, size), "num_parallel_calls": 16},
        "traj_transform_threads": len(mixture),
        "traj_read_threads": len(mixture),
    }


def stock_augmentation() -> dict:
    operations = {
        "random_resized_crop": {"scale": [0.9, 0.9], "ratio": [1.0, 1.0]},
        "random_brightness": [0.2],
        "random_contrast": [0.8, 1.2],
        "random_saturation": [0.8, 1.2],
        "random_hue": [0.05],
    }
    return {**operations, "augment_order": list(operations)}
