"""Runs OpenVLA-OFT's loader and our drop-in on a dataset like LIBERO, each in a process of its own.

Run it in an environment with OpenVLA's pins, first with --prepare, which writes the data and has each loader
cache its statistics or index. The dataset at ten times the size is ten links to each shard.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, RunFailed, cache_bytecode, measure, settle_disk
from benchmarks.openvla_checkouts import HOW, checkouts, import_loader, stock_arguments, stock_augmentation

_NAME, _VERSION = "libero_spatial_no_noops", "1.0.0"
_MEAN_STEPS, _GROWTH, _BATCH = 123, 10, 32
_TIMEOUT_SECONDS = 1200
_REPOSITORY = Path(__file__).resolve().parents[1]


def _write(folder: Path, episodes: int) -> None:
    """Each episode's instruction holds its number, which shows how well a batch is shuffled."""
    import simplejpeg

    from benchmarks.frames import colour_frame
    from rlds_dataset_mod import write_dataset

    rng, frames = np.random.default_rng(0), itertools.count()

    def episode(number: int) -> dict:
        steps = int(rng.integers(_MEAN_STEPS - 40, _MEAN_STEPS + 41))
        cameras = {
            key: [
                simplejpeg.encode_jpeg(colour_frame(next(frames), (256, 256)), 95, "RGB", "420")
                for _ in range(steps)
            ]
            for key in ("image", "wrist_image")
        }
        return {
            "steps": {
                "observation": {**cameras, "state": rng.normal(size=(steps, 8)).astype(np.float32)},
                "action": rng.uniform(-1, 1, (steps, 7)).astype(np.float32),
                "language_instruction": [f"put bowl {number} on the plate"] * steps,
            }
        }

    write_dataset(map(episode, range(episodes)), folder, _NAME, quiet=True)


def _link_repeated(source: Path, target: Path) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.tfrecord-*", "provenance.json", "*.tsv"))
    shards = sorted(source.glob("*.tfrecord-*")) * _GROWTH
    for number, shard in enumerate(shards):
        os.link(shard, target / f"{_NAME}-train.tfrecord-{number:05}-of-{len(shards):05}")
    info = json.loads((target / "dataset_info.json").read_text())
    (split,) = info["splits"]
    split |= {
        "shardLengths": split["shardLengths"] * _GROWTH,
        "numBytes": str(int(split["numBytes"]) * _GROWTH),
    }
    (target / "dataset_info.json").write_text(json.dumps(info))


def _load(contender: str, data_dir: Path, buffer: int, duration: float, result: Path) -> None:
    """The body of one measured process."""
    loader = import_loader(checkouts() or sys.exit(HOW), "openvla-oft")
    arguments = stock_arguments(loader, data_dir, [(_NAME, 1.0)], 224, buffer)
    arguments["frame_transform_kwargs"]["image_augment_kwargs"] = stock_augmentation()
    make = loader.make_interleaved_dataset
    started = time.perf_counter()  # After the imports that a trainer makes with either loader.
    if contender == "ours":
        from rlds_dataset_mod.openvla_oft import make_interleaved_dataset as make  # type: ignore[no-redef]

        arguments["cache_dir"] = data_dir / "cache"
    dataset, _, _ = make(**arguments)
    figures: dict[str, float] = {}
    if duration:
        samples = dataset.as_numpy_iterator()
        next(samples)
        figures["first"] = time.perf_counter() - started
        for _ in itertools.islice(samples, 160):  # Those that were made ahead of time.
            pass
        variety = []
        started, cpu_started = time.perf_counter(), time.process_time()
        while time.perf_counter() - started < duration:
            batch = list(itertools.islice(samples, _BATCH))
            for sample, key in itertools.product(batch, ("image_primary", "image_wrist")):
                if sample["observation"][key].shape != (1, 224, 224, 3) or sample["action"].shape != (8, 7):
                    raise RunFailed("a sample has the wrong shape")
            variety.append(len({sample["task"]["language_instruction"] for sample in batch}))
        count = _BATCH * len(variety)
        figures["rate"] = count / (time.perf_counter() - started)
        figures["cpu"] = (time.process_time() - cpu_started) / count
        figures["episodes"] = statistics.mean(variety)
    result.write_text(json.dumps(figures))


def _run(work_dir: Path, contender: str, data_dir: Path, buffer: int, duration: float) -> dict[str, float]:
    log = work_dir / "logs" / f"openvla-{contender}-{data_dir.name}-{buffer}.log"
    result = log.with_suffix(".json")
    call = f"_load({contender!r}, Path({str(data_dir)!r}), {buffer}, {duration}, Path({str(result)!r}))"
    code = f"from benchmarks.openvla import Path, _load; {call}"
    settle_disk(data_dir.rglob("*.tfrecord-*"))
    run = measure(Command([sys.executable, "-c", code], _REPOSITORY), log, _TIMEOUT_SECONDS)
    return {**json.loads(result.read_text()), "memory": run.peak_bytes}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.openvla", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="It needs about 3 GB.")
    parser.add_argument("--episodes", type=int, default=432)
    parser.add_argument("--buffer", type=int, default=100_000, help="The peer's shuffle buffer, in samples.")
    parser.add_argument("--seconds", type=float, default=15, help="For how long each loader is timed.")
    parser.add_argument("--prepare", action="store_true", help="Measure nothing.")
    arguments = parser.parse_args(argv)
    if not checkouts():
        sys.exit(f"Error: {HOW}.")
    work_dir, episodes, buffer = (
        arguments.work_dir.expanduser().absolute(),
        arguments.episodes,
        arguments.buffer,
    )
    plain, grown = (work_dir / f"libero-{episodes}{ending}" for ending in ("", f"x{_GROWTH}"))
    if not (plain / _NAME).exists():
        _write(plain, episodes)
    if not grown.exists():
        _link_repeated(plain / _NAME / _VERSION, grown / _NAME / _VERSION)
    cache_bytecode(work_dir)
    cases = {
        f"OpenVLA-OFT, buffer of {buffer:,}": ("peer", plain, buffer),
        "Ours": ("ours", plain, buffer),
        f"OpenVLA-OFT, buffer of {buffer // 50:,}": ("peer", plain, buffer // 50),
        f"Ours, {_GROWTH} times the data": ("ours", grown, buffer),
    }
    duration = 0 if arguments.prepare else arguments.seconds
    try:
        results = {name: _run(work_dir, *case, duration) for name, case in cases.items()}
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    if arguments.prepare:
        return 0
    peer = next(iter(results.values()))
    rows = [
        [
            name,
            f"{run['rate']:,.0f} ({ratio(run['rate'], peer['rate'])})",
            f"{run['cpu'] * 1000:.1f} ms",
            f"{megabytes(int(run['memory']))} ({ratio(run['memory'], peer['memory'])})",
            seconds(run["first"]),
            f"{run['episodes']:.1f}",
        ]
        for name, run in results.items()
    ]
    print(f"{machine()}. {episodes:,} episodes of about {_MEAN_STEPS} steps.\n")
    header = ["Loader", "Samples a second", "CPU a sample", "Peak memory (PSS)", "First sample"]
    print(table([*header, f"Different episodes in {_BATCH}"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
