"""The registry of mods, under the names that kpertsch/rlds_dataset_mod gave it.

You can add a mod below, and register it with `TFDS_MOD_FUNCTIONS["name"] = YourClass`.
"""

from __future__ import annotations

from rlds_dataset_mod.mods.builtin.episode_filters import FilterSuccess
from rlds_dataset_mod.mods.builtin.flips import FlipImgChannels, FlipWristImgChannels
from rlds_dataset_mod.mods.builtin.resize import ResizeAndJpegEncode
from rlds_dataset_mod.mods.contract import TfdsModFunction
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.mods.tensorflow.features import mod_obs_features

__all__ = [
    "TFDS_MOD_FUNCTIONS",
    "FilterSuccess",
    "FlipImgChannels",
    "FlipWristImgChannels",
    "ResizeAndJpegEncode",
    "TfdsModFunction",
    "mod_obs_features",
]
