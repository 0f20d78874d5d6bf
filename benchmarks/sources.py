"""Writes the workloads' datasets with stock TFDS, and keeps them for later runs."""

from __future__ import annotations

import hashlib
import io
import logging
import multiprocessing
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import DATASET, VERSION, Data

SHARDS = 8
_RECIPE = 1  # Raise it when the same Data would give other files, so that old ones are not reused.


def data_dir_of(data: Data, work_dir: Path) -> Path:
    digest = hashlib.sha256(repr((_RECIPE, data)).encode()).hexdigest()[:8]
    return work_dir / "sources" / f"{data.episodes}x{data.steps}-{data.encoding}-{digest}"


def shards_in(data_dir: Path) -> list[Path]:
    return sorted((data_dir / DATASET / VERSION).glob("*.tfrecord-*"))


def build_missing(wanted: Iterable[Data], work_dir: Path) -> None:
    missing = [data for data in dict.fromkeys(wanted) if not data_dir_of(data, work_dir).exists()]
    # In another process: TensorFlow's pages, if mapped here too, would lower the contenders' PSS.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as builder:
        for data in missing:
            builder.submit(_build, data, data_dir_of(data, work_dir)).result()


def _build(data: Data, data_dir: Path) -> None:
    import tensorflow_datasets as tfds

    print(f"Building {data} in {data_dir}", file=sys.stderr, flush=True)
    tfds.disable_progress_bar()
    logging.disable(logging.WARNING)
    data_dir.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_dir.parent) as unfinished, redirect_stdout(io.StringIO()):
        tfds.dataset_builders.store_as_tfds_dataset(
            DATASET,
            VERSION,
            _features(data),
            {"train": _episodes(data)},
            data_dir=f"{unfinished}/data",
            download_config=tfds.download.DownloadConfig(
                num_shards=min(SHARDS, data.episodes), try_download_gcs=False
            ),
        )
        Path(unfinished, "data").rename(data_dir)


def _features(data: Data) -> Any:
    from tensorflow_datasets import features

    def vector(*shape: int) -> Any:
        return features.Tensor(shape=shape, dtype=np.float32)

    camera = features.Image(shape=(*data.size, 3), encoding_format=data.encoding)
    depth = (
        features.Image(shape=(*data.size, 1), dtype=np.float32)
        if data.depth == "image"
        else vector(*data.size)
    )
    observation = dict.fromkeys(data.camera_keys, camera) | dict.fromkeys(data.depth_keys, depth)
    step = {
        "observation": observation | {"state": vector(7)},
        "action": vector(7),
        "language_embedding": vector(512),
        "language_instruction": features.Text(),
        **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
    }
    return features.FeaturesDict({"steps": features.Dataset(step), "id": np.int64, "success": np.bool_})


def _episodes(data: Data) -> Iterator[tuple[int, dict[str, Any]]]:
    for episode in range(data.episodes):
        random = np.random.default_rng(episode)
        embedding = random.standard_normal(512, np.float32)
        steps = [
            {
                "observation": _pictures(data, episode * data.steps + step)
                | {"state": random.standard_normal(7, np.float32)},
                "action": random.standard_normal(7, np.float32),
                "language_embedding": embedding,
                "language_instruction": f"pick up object {episode}",
                "is_first": step == 0,
                **dict.fromkeys(("is_last", "is_terminal"), step == data.steps - 1),
            }
            for step in range(data.steps)
        ]
        yield episode, {"steps": steps, "id": episode, "success": data.is_success(episode)}


def _pictures(data: Data, moment: int) -> dict[str, np.ndarray]:
    from benchmarks.frames import colour_frame, depth_frame

    first = moment * data.cameras
    pictures = {key: colour_frame(number, data.size) for number, key in enumerate(data.camera_keys, first)}
    for number, key in enumerate(data.depth_keys, first):
        depth = depth_frame(number, data.size)
        pictures[key] = depth[..., None] if data.depth == "image" else depth
    return pictures
