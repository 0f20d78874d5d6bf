"""Judges an output with TensorFlow alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.frames import colour_frame
from benchmarks.measure import RunFailed
from benchmarks.sources import shards_in
from benchmarks.stock_tfds import mirrored, resized
from benchmarks.workloads import MIRROR, Workload

_EPISODES, _FRAMES_A_CAMERA = 8, 4

Frames = dict[tuple[int, str, int], np.ndarray]  # By episode, camera and step.


def reference_frames(workload: Workload, data_dir: Path) -> Frames:
    """A sample of colour frames, changed as the mods say and never encoded.

    A frame that is resized starts from the photograph, before the source's own compression.
    """
    frames: Frames = {}
    data = workload.data
    kept = (episode for episode in _episodes(data_dir) if workload.keeps(episode[0]))
    for _, (number, features) in zip(range(_EPISODES), kept, strict=False):
        for camera, key in enumerate(data.camera_keys):
            for step in np.linspace(0, data.steps - 1, _FRAMES_A_CAMERA, dtype=int):
                if workload.output_size == data.size:
                    pixels = _frame(features, key, step)
                else:
                    frame_number = (number * data.steps + int(step)) * data.cameras + camera
                    pixels = resized(key, colour_frame(frame_number, data.size))
                frames[number, key, step] = np.asarray(
                    mirrored(key, pixels) if MIRROR in workload.mods else pixels
                )
    return frames


def psnr(workload: Workload, reference: Frames, target_dir: Path) -> float:
    """Infinite for exact frames. Raises unless the output is whole, so that nothing wins by doing less."""
    found, errors = [], []
    for number, features in _episodes(target_dir):
        found.append(number)
        for key in workload.data.camera_keys:
            if len(features[f"steps/observation/{key}"].bytes_list.value) != workload.data.steps:
                raise RunFailed(f"episode {number} in {target_dir} has the wrong number of frames")
        for (episode, key, step), expected in reference.items():
            if episode == number:
                pixels = np.asarray(_frame(features, key, step), np.float64)
                if pixels.shape != expected.shape:
                    raise RunFailed(f"{key} in {target_dir} is {pixels.shape}, not {expected.shape}")
                errors.append(np.mean((pixels - expected) ** 2))
    if sorted(found) != [number for number in range(workload.data.episodes) if workload.keeps(number)]:
        raise RunFailed(f"{target_dir} does not hold the episodes that it should")
    error = float(np.mean(errors))
    return 10 * math.log10(255**2 / error) if error else math.inf


def _episodes(data_dir: Path) -> Iterator[tuple[int, Any]]:
    for shard in shards_in(data_dir):
        for record in tf.data.TFRecordDataset(str(shard)):
            features = tf.train.Example.FromString(record.numpy()).features.feature
            yield features["id"].int64_list.value[0], features


def _frame(features: Any, key: str, step: int) -> Any:
    return tf.image.decode_image(features[f"steps/observation/{key}"].bytes_list.value[step], 3)
