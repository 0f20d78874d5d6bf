"""The contender that needs nothing but TFDS: a tf.data map, written out by TFDS's own writer.

Usage: python -m benchmarks.stock_tfds MODS DATA_DIR TARGET_DIR
"""

from __future__ import annotations

import sys
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from benchmarks.workloads import DATASET, FILTER, MIRROR, MIRRORED_KEY, OWN_RESIZE, RESIZE, RESIZED, VERSION


def resized(key: str, value: Any) -> Any:
    if key.startswith("image"):
        pixels = tf.image.resize(value, RESIZED, "lanczos3", antialias=True)
        return tf.saturate_cast(tf.round(pixels), tf.uint8)
    if key.startswith("depth") and value.shape[:2] != RESIZED:
        return tf.image.resize(value, RESIZED, "bilinear", antialias=True)
    return value


def mirrored(key: str, value: Any) -> Any:
    return value[:, ::-1] if key == MIRRORED_KEY else value


def _resized_features(features: Any) -> Any:
    def resized_feature(key: str, feature: Any) -> Any:
        if not isinstance(feature, tfds.features.Image):
            return feature
        encoding = "jpeg" if key.startswith("image") else "png"
        return tfds.features.Image(
            shape=(*RESIZED, feature.shape[2]), dtype=feature.np_dtype, encoding_format=encoding
        )

    step = dict(features["steps"].feature.items())
    step["observation"] = {key: resized_feature(key, inner) for key, inner in step["observation"].items()}
    return tfds.features.FeaturesDict(dict(features.items()) | {"steps": tfds.features.Dataset(step)})


def _map_observations(episodes: Any, change: Any) -> Any:
    def map_step(step: Any) -> Any:
        return step | {"observation": {key: change(key, value) for key, value in step["observation"].items()}}

    return episodes.map(lambda episode: episode | {"steps": episode["steps"].map(map_step, tf.data.AUTOTUNE)})


def main(mods: str, data_dir: str, target_dir: str) -> None:
    builder = tfds.builder_from_directory(f"{data_dir}/{DATASET}/{VERSION}")
    episodes, features = builder.as_dataset(split="train"), builder.info.features
    if FILTER in mods.split(","):
        episodes = episodes.filter(lambda episode: episode["success"])
    if {RESIZE, OWN_RESIZE} & set(mods.split(",")):
        episodes, features = _map_observations(episodes, resized), _resized_features(features)
    if MIRROR in mods.split(","):
        episodes = _map_observations(episodes, mirrored)
    tfds.dataset_builders.store_as_tfds_dataset(
        DATASET,
        VERSION,
        features,
        {"train": episodes},
        data_dir=target_dir,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
