"""A mod written as for the original, with no fast path. Both tools load it, so it must run on Python 3.9."""

from __future__ import annotations

from typing import Any

from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, TfdsModFunction


class Mirror(TfdsModFunction):
    @classmethod
    def mod_features(cls, features: Any) -> Any:
        return features

    @classmethod
    def mod_dataset(cls, ds: Any) -> Any:
        def mirror_step(step: Any) -> Any:
            step["observation"]["image_0"] = step["observation"]["image_0"][:, ::-1]
            return step

        return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(mirror_step)})


TFDS_MOD_FUNCTIONS["mirror"] = Mirror
