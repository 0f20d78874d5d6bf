"""Times the TFRecord reader, packer and LMDB export beside what they replace, and prints a Markdown table.

Needs: pip install tfrecord==1.14.6 opencv-python-headless lmdb
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import struct
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import lmdb
import numpy as np
import tfrecord

from rlds_dataset_mod.cli.main import main as rlds_mod
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.records import TFRecordWriter, tfrecord_loader

FRAMES = ("frameA", "frameB", "frameC", "amplified")
# Writes its output, if it has any, in the folder that it is given.
Job = Callable[[Path], object]
# What is timed, the script that it replaces, ours, and whether the disk may be what limits it.
Case = tuple[str, Job, Job, bool]

rng = np.random.default_rng(0)


def write_examples(path: Path, count: int, make: Callable[[int], dict[str, Any]]) -> Path:
    with TFRecordWriter(path) as writer:
        for number in range(count):
            writer.write(make(number))
    return path


def image_example(number: int) -> dict[str, Any]:
    return {
        "image": (rng.bytes(int(rng.integers(80_000, 120_000))), "byte"),
        "label": (number % 1000, "int"),
    }


def numeric_example(number: int) -> dict[str, Any]:
    return {"id": (number, "int"), "label": (number % 10, "int"), "features": (rng.random(16), "float")}


def token_example(number: int) -> dict[str, Any]:
    return {"tokens": (rng.integers(30_000, size=rng.integers(20, 200)), "int"), "label": (1, "int")}


def bytes_example(size: int, number: int) -> dict[str, Any]:
    return {"shape": ([3, size, size], "int"), "data": (rng.bytes(3 * size * size), "byte")}


def photo(side: int) -> np.ndarray:
    """Smooth shapes under sensor noise, which compress about as a photograph does."""
    shapes = cv2.resize(rng.integers(256, size=(12, 12, 3)).astype(np.float32), (side, side))
    return (shapes + rng.normal(0, 2, shapes.shape)).clip(0, 255).astype(np.uint8)


def read_all(loader: Callable[..., Any], path: Path, out: Path) -> None:
    deque(loader(str(path), None), maxlen=0)


def command(*words: object, name: str = "") -> Job:
    def run(out: Path) -> None:
        if rlds_mod([*map(str, words), f"--out={out / name}", "--quiet"]):
            raise SystemExit(1)

    return run


def plain_segmentation(data: Path, out: Path) -> None:
    writers = [tfrecord.TFRecordWriter(str(out / f"{index}.tfrecord")) for index in range(5)]
    for number, name in enumerate(sorted(os.listdir(data / "image"))):
        example = {}
        for key in ("image", "gt"):
            example[f"{key}/encoded"] = ((data / key / name).read_bytes(), "byte")
            example[f"{key}/format"] = (b"png", "byte")
        writers[number % 5].write(example)
    for writer in writers:
        writer.close()


def plain_three_frames(data: Path, out: Path) -> None:
    writer, stream = tfrecord.TFRecordWriter, zlib.compressobj()
    with open(out / "train.tfrecords", "wb") as file:
        for meta in sorted((data / "train/meta").iterdir()):
            example: dict[str, Any] = {
                key: (value, "float") for key, value in json.loads(meta.read_text()).items()
            }
            for key in FRAMES:
                pixels: Any = cv2.imread(str(data / "train" / key / f"{meta.stem}.png"))
                example[key] = (cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB).tobytes(), "byte")
            record = writer.serialize_tf_example(example)
            length = struct.pack("<Q", len(record))
            file.write(
                stream.compress(length + writer.masked_crc(length) + record + writer.masked_crc(record))
            )
        file.write(stream.flush())


def plain_lmdb(path: Path, out: Path) -> None:
    with lmdb.open(str(out / "db"), map_size=1 << 40) as database, database.begin(write=True) as transaction:
        for number, example in enumerate(tfrecord.tfrecord_loader(str(path), None, {"data": "byte"})):
            transaction.put(str(number).encode(), example["data"])


def reading_cases(data: Path, scale: float) -> Iterator[Case]:
    for title, count, make in (
        ("100 KB images", 3000, image_example),
        ("small numeric records", 40_000, numeric_example),
        ("lists of about 100 token ids", 20_000, token_example),
    ):
        path = write_examples(data / "read.tfrecord", int(count * scale), make)
        jobs = (partial(read_all, loader, path) for loader in (tfrecord.tfrecord_loader, tfrecord_loader))
        yield f"Read {title}", next(jobs), next(jobs), False


def packing_cases(data: Path, scale: float) -> Iterator[Case]:
    for key, size in (("image", 1_000_000), ("gt", 20_000)):
        (data / key).mkdir()
        for number in range(int(300 * scale)):
            (data / key / f"{number}.png").write_bytes(b"\x89PNG" + rng.bytes(size))
    ours = command("pack", "segmentation", "--img_folder", data / "image", "--gt_folder", data / "gt")
    yield "Pack 1 MB images with labels", partial(plain_segmentation, data), ours, True

    files = [cv2.imencode(".png", photo(384))[1].tobytes() for _ in range(7)]
    for folder in (*FRAMES, "meta"):
        (data / "train" / folder).mkdir(parents=True)
    for number in range(int(70 * scale)):
        for offset, folder in enumerate(FRAMES):
            (data / "train" / folder / f"{number}.png").write_bytes(files[(number + offset) % len(files)])
        (data / "train/meta" / f"{number}.json").write_text(json.dumps({"amplification_factor": number}))
    ours = command("pack", "3frames", "--data_dir", data, "--color")
    yield "Pack 384x384 colour frames, ZLIB", partial(plain_three_frames, data), ours, False


def lmdb_cases(data: Path, scale: float) -> Iterator[Case]:
    for side, count in ((32, 50_000), (256, 1500)):
        path = write_examples(data / "lmdb.tfrecord", int(count * scale), partial(bytes_example, side))
        ours = command("to-lmdb", path, "--key=data", name="db")
        yield f"Export {side}x{side} images to LMDB", partial(plain_lmdb, path), ours, True


def measure(job: Job, out: Path) -> tuple[float, int]:
    """Seconds until the output is on the disk, and its size."""
    out.mkdir()
    os.sync()
    started = time.perf_counter()
    job(out)
    files = [path for path in out.rglob("*") if path.is_file()]
    for path in files:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    seconds, size = time.perf_counter() - started, sum(path.stat().st_size for path in files)
    shutil.rmtree(out)
    return seconds, size


def write_only(size: int, out: Path) -> None:
    block = rng.bytes(1 << 20)
    with open(out / "filler", "wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])


def row(case: Case, out: Path, repeats: int) -> str:
    title, plain, ours, may_wait_for_disk = case
    rounds = []
    for _ in range(repeats):  # In turn, so that a change in the machine's load touches all alike.
        (plain_seconds, plain_size), (seconds, size) = measure(plain, out), measure(ours, out)
        disk_seconds = measure(partial(write_only, size), out)[0] if may_wait_for_disk else 0.0
        rounds.append((plain_seconds / seconds, disk_seconds / seconds))
    speed, disk = map(statistics.median, zip(*rounds, strict=True))
    cells = [
        title,
        f"{speed:.1f}x",
        f"{disk:.0%}" if disk else "",
        f"{size / plain_size:.2f}x" if size else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of records")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work_dir", help="on the disk to measure (default: the temporary folder)")
    arguments = parser.parse_args()
    print(
        f"{usable_cores()} cores, median of {arguments.repeats}. Reading is against tfrecord 1.14.6; the rest"
    )
    print("against a plain script on it. Disk share: the time to write as many bytes alone, over ours.\n")
    print("| Job | Speed | Disk share | Output size |\n|---|---|---|---|")
    for cases in (reading_cases, packing_cases, lmdb_cases):
        with tempfile.TemporaryDirectory(dir=arguments.work_dir) as data:
            for case in cases(Path(data), arguments.scale):
                print(row(case, Path(data) / "out", arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
