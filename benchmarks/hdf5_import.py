"""HDF5 to RLDS: `rlds-mod convert` against a stock TFDS builder, as whole processes, at two sizes.

Usage: python -m benchmarks.hdf5_import --work_dir=DIR [--tiny]
"""

from __future__ import annotations

import argparse
import dataclasses
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from benchmarks.contenders import rlds_mod
from benchmarks.frames import colour_frame
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, Measurement, RunFailed, cache_bytecode, measure
from rlds_dataset_mod.api.read import open_dataset
from rlds_dataset_mod.episodes.digest import episode_digest

INSTRUCTION = "put the bowl on the plate"
_TIMEOUT_SECONDS = 600
_DEMOS_A_FILE = 15


class Workload(NamedTuple):
    layout: str
    cameras: tuple[str, ...]
    size: tuple[int, int]
    steps: int
    episodes: tuple[int, ...]  # At each of the sizes.


WORKLOADS = (
    Workload("LIBERO", ("agentview_rgb", "eye_in_hand_rgb"), (128, 128), 120, (15, 60)),
    Workload("ALOHA", ("images/cam_high", "images/cam_wrist"), (480, 640), 60, (4, 16)),
)
TINY = tuple(workload._replace(steps=2, episodes=(2,)) for workload in WORKLOADS)


def write_episodes(folder: Path, workload: Workload, numbers: range) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    is_aloha = workload.layout == "ALOHA"
    observations, dtype = ("observations", np.float32) if is_aloha else ("obs", np.float64)
    for number in numbers:
        name = f"episode_{number}" if is_aloha else f"task_{number // _DEMOS_A_FILE}_demo"
        with h5py.File(folder / f"{name}.hdf5", "a") as file:
            group = file if is_aloha else file.create_group(f"data/demo_{number}")
            random = np.random.default_rng(number)
            for key in ("action" if is_aloha else "actions", f"{observations}/qpos", f"{observations}/qvel"):
                group[key] = random.normal(size=(workload.steps, 14 if is_aloha else 7)).astype(dtype)
            for position, camera in enumerate(workload.cameras):
                first = (number * len(workload.cameras) + position) * workload.steps
                frames = [colour_frame(first + step, workload.size) for step in range(workload.steps)]
                chunks = (1, *frames[0].shape) if is_aloha else None
                group.create_dataset(f"{observations}/{camera}", data=frames, chunks=chunks)


def _contents(target_dir: Path) -> list[bytes]:
    """A hash of each episode's steps, frames' bytes included. TFDS shuffles, so they are sorted."""
    return sorted(map(episode_digest, open_dataset(target_dir / "recordings")["train"]))


def _commands(source: Path, folder: Path) -> dict[str, Command]:
    ours = rlds_mod("convert", source, f"--target_dir={folder / 'ours'}", f"--instruction={INSTRUCTION}")
    words = [sys.executable, "-m", "benchmarks.hdf5_builder", str(source), str(folder / "stock"), INSTRUCTION]
    return {"ours": ours, "stock": dataclasses.replace(ours, words=words)}


def _compare(source: Path, folder: Path, logs: Path) -> tuple[Measurement, Measurement]:
    ours, stock = (
        measure(command, logs / f"{name}.log", _TIMEOUT_SECONDS)
        for name, command in _commands(source, folder).items()
    )
    if _contents(folder / "ours") != _contents(folder / "stock"):
        raise RunFailed(f"the two datasets made from {source} do not hold the same steps")
    for name in ("ours", "stock"):
        shutil.rmtree(folder / name)
    return ours, stock


def _rows(workload: Workload, work_dir: Path) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=work_dir) as name:
        folder, written = Path(name), 0
        for episodes in workload.episodes:
            write_episodes(folder / "recordings", workload, range(written, episodes))
            written, size = episodes, sum(file.stat().st_size for file in folder.glob("recordings/*"))
            ours, stock = _compare(folder / "recordings", folder, work_dir / "hdf5_logs")
            height, width = workload.size
            yield [
                f"{workload.layout}, {len(workload.cameras)} cameras of {height}x{width}",
                f"{episodes} of {workload.steps} steps",
                megabytes(size),
                seconds(ours.seconds),
                seconds(stock.seconds),
                ratio(stock.seconds, ours.seconds),
                megabytes(ours.peak_bytes),
                megabytes(stock.peak_bytes),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="It needs about 3 GB.")
    parser.add_argument("--tiny", action="store_true", help="Only check that the benchmark runs.")
    arguments = parser.parse_args()
    work_dir = arguments.work_dir.resolve()
    work_dir.mkdir(parents=True, exist_ok=True)
    if not arguments.tiny:
        cache_bytecode(work_dir)
        list(_rows(TINY[0], work_dir))  # Unreported: it compiles what both import.
    rows = [row for workload in (TINY if arguments.tiny else WORKLOADS) for row in _rows(workload, work_dir)]
    header = ["Files", "Episodes", "Size", "rlds-mod", "TFDS builder", "Speed-up"]
    print(table([*header, "rlds-mod's memory", "Builder's memory"], rows))
    print(f"\n{machine()}. The builder is one process, and its time includes importing TensorFlow.")


if __name__ == "__main__":
    main()
