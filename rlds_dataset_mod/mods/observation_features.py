"""mod_obs_features, the helper that the original offers to the authors of `mod_features`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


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
