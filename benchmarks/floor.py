"""The time that no converter can avoid: the codecs alone or, where no pixel changes, copying and syncing."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workloads import MIRROR, MIRRORED_KEY, Workload
from rlds_dataset_mod.engine.worker import WORKER_ENVIRONMENT
from rlds_dataset_mod.images.decode import decode_image, decode_planes, read_header
from rlds_dataset_mod.images.encode import encode_jpeg, encode_planes, encode_png
from rlds_dataset_mod.images.resample import resample
from rlds_dataset_mod.records.example import decode_bytes, decode_ints, split_example
from rlds_dataset_mod.records.framing import FRAMING_BYTES, RecordReader


def floor_seconds(workload: Workload, shards: list[Path], target_dir: Path, workers: int) -> float:
    """Timed in `workers` processes at once, which share caches and the disk, and divided over them."""
    target_dir.mkdir(parents=True)
    work = (
        partial(_codec_seconds, workload)
        if workload.changes_pixels
        else partial(_copy_seconds, workload, target_dir)
    )
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_one_thread) as pool:
        return sum(pool.map(work, shards)) / workers


def _use_one_thread() -> None:
    os.environ.update(WORKER_ENVIRONMENT)


def _kept(workload: Workload, shard: Path) -> Iterator[tuple[int, int, dict[str, memoryview]]]:
    """The offset, size and features of each episode that the workload keeps."""
    with shard.open("rb") as stream:
        reader = RecordReader(stream, str(shard))
        for payload in reader:
            features, size = split_example(payload), len(payload) + FRAMING_BYTES
            if workload.keeps(int(decode_ints(features["id"])[0])):
                yield reader.offset - size, size, features


def _codec_seconds(workload: Workload, shard: Path) -> float:
    seconds, is_warm, data = 0.0, False, workload.data
    keys = (MIRRORED_KEY,) if MIRROR in workload.mods else (*data.camera_keys, *data.depth_keys)
    for _, _, features in _kept(workload, shard):
        for key in keys:
            transcode = partial(_transcode_depth if key.startswith("depth") else _transcode_colour, workload)
            frames = decode_bytes(features[f"steps/observation/{key}"])
            if not is_warm:  # The first frame pays for importing the libraries.
                is_warm = bool(transcode(frames[0]))
            started = time.perf_counter()
            for frame in frames:
                transcode(frame)
            seconds += time.perf_counter() - started
    return seconds


def _transcode_colour(workload: Workload, frame: memoryview) -> bytes:
    if MIRROR not in workload.mods and (planes := decode_planes(frame, read_header(frame))):
        return encode_planes(planes.resized(workload.output_size))
    pixels = decode_image(frame, 3, np.dtype(np.uint8))
    # Mirroring is the mod's own work, and leaves the codecs' the same.
    return encode_jpeg(
        pixels if MIRROR in workload.mods else resample(pixels, workload.output_size, "lanczos3")
    )


def _transcode_depth(workload: Workload, frame: memoryview) -> bytes:
    return encode_png(
        resample(decode_image(frame, 1, np.dtype(np.float32)), workload.output_size, "bilinear")
    )


def _copy_seconds(workload: Workload, target_dir: Path, shard: Path) -> float:
    ranges = [(offset, size) for offset, size, _ in _kept(workload, shard)]
    started = time.perf_counter()
    with shard.open("rb") as source, (target_dir / shard.name).open("wb") as copy:
        for offset, size in ranges:
            copy.write(os.pread(source.fileno(), size, offset))
        copy.flush()
        os.fsync(copy.fileno())
    return time.perf_counter() - started
