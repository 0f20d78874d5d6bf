"""A fork's own resize, by antialiased Lanczos3 as in dlimp. The original loads it too, on Python 3.9."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from rlds_dataset_mod.mod_functions import TFDS_MOD_FUNCTIONS, TfdsModFunction, mod_obs_features

SIZE = (256, 256)


class OwnResize(TfdsModFunction):
    @classmethod
    def mod_features(cls, features: tfds.features.FeaturesDict) -> tfds.features.FeaturesDict:
        def resized(key: str, feature: tfds.features.FeatureConnector) -> tfds.features.FeatureConnector:
            if not key.startswith("image"):
                return feature
            return tfds.features.Image(shape=(*SIZE, 3), encoding_format="jpeg")

        return mod_obs_features(features, resized)

    @classmethod
    def mod_dataset(cls, ds: tf.data.Dataset) -> tf.data.Dataset:
        def resize_step(step: dict[str, Any]) -> dict[str, Any]:
            for key, value in step["observation"].items():
                if key.startswith("image"):
                    pixels = tf.image.resize(value, SIZE, "lanczos3", antialias=True)
                    step["observation"][key] = tf.saturate_cast(tf.round(pixels), tf.uint8)
            return step

        return ds.map(lambda episode: {**episode, "steps": episode["steps"].map(resize_step)})


TFDS_MOD_FUNCTIONS["own_resize"] = OwnResize
