"""The registry of mods, under the names that kpertsch/rlds_dataset_mod gave it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rlds_dataset_mod.mods.builtin.episode_filters import FilterSuccess
from rlds_dataset_mod.mods.builtin.flips import FlipImgChannels, FlipWristImgChannels
from rlds_dataset_mod.mods.builtin.resize import ResizeAndJpegEncode
from rlds_dataset_mod.mods.contract import TfdsModFunction
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS

__all__ = [
    "TFDS_MOD_FUNCTIONS",
    "FilterSuccess",
    "FlipImgChannels",
    "FlipWristImgChannels",
    "ResizeAndJpegEncode",
    "TfdsModFunction",
    "mod_obs_features",
]


def mod_obs_features(features: Any, obs_feature_mod_function: Callable[[str, Any], Any]) -> Any:
    """`features` with each observation replaced by `obs_feature_mod_function(key, feature)`."""
    import tensorflow_datasets as tfds

    def updated(group: Any, changes: dict[str, Any]) -> Any:
        return tfds.features.FeaturesDict(dict(group.items()) | changes, doc=group.doc)

    steps = features["steps"]
    observation = steps["observation"]
    changed = {key: obs_feature_mod_function(key, feature) for key, feature in observation.items()}
    step = updated(steps.feature, {"observation": updated(observation, changed)})
    return updated(features, {"steps": tfds.features.Dataset(step, doc=steps.doc)})
