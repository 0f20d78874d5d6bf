"""Times the export to LeRobot against lerobot's own writer, and measures its memory at two sizes.

It needs the environment that scripts/install_lerobot.sh makes.
"""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import numpy as np
import skimage.data
from PIL import Image

from benchmarks.markdown import ABSENT, machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, Measurement, RunFailed, cache_bytecode, measure
from rlds_dataset_mod import write_dataset

_REPOSITORY = Path(__file__).resolve().parents[1]
_NAME, _FPS = "bench", 10
_TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Recording:
    episodes: int
    steps: int
    size: tuple[int, int]
    camera_moves: bool

    def __str__(self) -> str:
        camera = "moving" if self.camera_moves else "fixed"
        return f"{self.episodes:,} x {self.steps} steps, {self.size[0]}x{self.size[1]}, {camera} camera"


_RECORDINGS = (Recording(16, 50, (256, 256), True), Recording(4, 50, (480, 640), False))
_FOR_MEMORY = Recording(250, 10, (64, 64), True)
_MEMORY_FACTOR = 4


def _frames(recording: Recording, episode: int, scene: np.ndarray, thing: np.ndarray) -> Iterator[bytes]:
    """JPEGs of a photograph, across which another one moves, with a sensor's noise."""
    random, (height, width) = np.random.default_rng(episode), recording.size
    thing, phases = thing[: height // 3, : width // 3], random.uniform(0, 2 * np.pi, 4)
    for step in range(recording.steps):
        places = (1 + np.sin(phases + step * np.array([0.02, 0.02, 0.06, 0.06]))) / 2
        view = places[:2] if recording.camera_moves else phases[:2] / (2 * np.pi)
        top, left = (view * np.subtract(scene.shape[:2], recording.size)).astype(int)
        frame = scene[top : top + height, left : left + width].astype(np.float32)
        top, left = (places[2:] * np.subtract(recording.size, thing.shape[:2])).astype(int)
        frame[top : top + thing.shape[0], left : left + thing.shape[1]] = thing
        frame += 2 * random.standard_normal((height, width, 1), np.float32)
        file = io.BytesIO()
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(file, "jpeg", quality=95)
        yield file.getvalue()


def write_sources(recording: Recording, folder: Path) -> None:
    """The same episodes as RLDS, and as files that lerobot's environment can read."""
    scene, thing = skimage.data.stereo_motorcycle()[0], skimage.data.coffee()[100:, 200:]
    (folder / "episodes").mkdir(parents=True)

    def episode(number: int) -> dict[str, Any]:
        images, task = list(_frames(recording, number, scene, thing)), f"pick up object {number % 7}"
        state, action = np.random.default_rng(number).standard_normal((2, recording.steps, 7), np.float32)
        np.savez(folder / f"episodes/{number:06}.npz", image=images, state=state, action=action, task=task)
        steps = {"observation": {"image": images, "state": state}, "action": action}
        return {"steps": steps | {"language_instruction": [task] * recording.steps}}

    write_dataset(map(episode, range(recording.episodes)), folder, _NAME, quiet=True)


def _psnr(folder: Path, output: Path) -> float:
    """Of all frames, against the JPEGs that both writers were given."""

    def decoded() -> Iterator[np.ndarray]:
        for file in sorted(output.rglob("*.mp4")):
            with av.open(file) as video:
                yield from (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))

    jpegs = (jpeg for file in sorted(folder.glob("episodes/*.npz")) for jpeg in np.load(file)["image"])
    errors = [
        np.square(np.asarray(Image.open(io.BytesIO(jpeg)), np.float32) - frame).mean()
        for jpeg, frame in zip(jpegs, decoded(), strict=True)
    ]
    return float(10 * np.log10(255**2 / np.mean(errors)))


def _video_bytes(output: Path) -> int:
    return sum(file.stat().st_size for file in output.rglob("*.mp4"))


def _export(folder: Path, output: str, logs: Path, *flags: str) -> Measurement:
    words = [sys.executable, "-m", "rlds_dataset_mod", "convert", str(folder / _NAME), f"--fps={_FPS}"]
    command = Command([*words, f"--target_dir={folder / output}", *flags], _REPOSITORY)
    return measure(command, logs / f"lerobot-{output}.log", _TIMEOUT_SECONDS)


def _their_writer(python: Path, folder: Path, logs: Path) -> tuple[Measurement, float]:
    """Also the seconds that it took once its libraries were imported."""
    words: list[str | Path] = [python, "-m", "benchmarks.lerobot_writer", folder / "episodes"]
    command = Command([*words, folder / "theirs", str(_FPS)], _REPOSITORY, {"HF_HUB_OFFLINE": "1"})
    log = logs / "lerobot-theirs.log"
    run = measure(command, log, _TIMEOUT_SECONDS)
    return run, float(re.findall(r"after the imports: (\S+)", log.read_text(errors="replace"))[-1])


def _speed_rows(recording: Recording, python: Path, folder: Path, logs: Path) -> Iterator[list[str]]:
    write_sources(recording, folder)
    _export(folder, "warm", logs, "--to=lerobot", "--max_episodes=1")  # Compiles the code.
    theirs, working_seconds = _their_writer(python, folder, logs)
    runs = {"theirs": ("lerobot 0.6.1", theirs)}
    for codec in ("h264", "av1"):
        runs[codec] = f"rlds-mod, {codec}", _export(folder, codec, logs, "--to=lerobot", f"--video={codec}")
    for output, (writer, run) in runs.items():
        yield [
            str(recording),
            writer,
            seconds(run.seconds),
            ratio(theirs.seconds, run.seconds),
            ABSENT if run is theirs else ratio(working_seconds, run.seconds),
            f"{_psnr(folder, folder / output):.2f} dB",
            ratio(_video_bytes(folder / output), _video_bytes(folder / "theirs")),
            megabytes(run.peak_bytes),
        ]


def _memory_rows(small: Recording, folder: Path, logs: Path) -> Iterator[list[str]]:
    sizes = small.episodes, _MEMORY_FACTOR * small.episodes
    write_sources(replace(small, episodes=sizes[1]), folder)
    for to in ("lerobot", "lerobot-v2.1"):
        few, many = (
            _export(folder, f"{to}-{size}", logs, f"--to={to}", f"--max_episodes={size}").peak_bytes
            for size in sizes
        )
        yield [to, f"{sizes[0]:,} and {sizes[1]:,}", megabytes(few), megabytes(many), ratio(many, few)]


def lerobot_python() -> Path:
    folder = Path(os.environ.get("LEROBOT_ENV") or _REPOSITORY / ".venv-lerobot").absolute()
    if not (python := folder / "v3.0/bin/python").exists():
        sys.exit(f"Error: {python} is missing. Run scripts/install_lerobot.sh, or set LEROBOT_ENV.")
    return python


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lerobot_export", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument("--tiny", action="store_true", help="Only enough to show that it runs.")
    arguments = parser.parse_args(argv)
    python = lerobot_python()
    recordings = [replace(full, episodes=2, steps=10) if arguments.tiny else full for full in _RECORDINGS]
    small = replace(_FOR_MEMORY, episodes=2) if arguments.tiny else _FOR_MEMORY
    work_dir = arguments.work_dir.expanduser().absolute()
    work_dir.mkdir(parents=True, exist_ok=True)
    cache_bytecode(work_dir)
    logs, speed = work_dir / "logs", list[list[str]]()
    try:
        with tempfile.TemporaryDirectory(prefix="lerobot-", dir=work_dir) as scratch:
            _their_writer(python, Path(scratch, "no episodes"), logs)  # Compiles the code.
            for number, recording in enumerate(recordings):
                speed += _speed_rows(recording, python, Path(scratch, str(number)), logs)
            memory = list(_memory_rows(small, Path(scratch, "memory"), logs))
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    print(f"{machine()}. Whole processes, one run each.\n")
    header = ["Source", "Writer", "Time", "Speed", "Speed, less lerobot's imports", "PSNR", "Video bytes"]
    print(table([*header, "Peak memory (PSS)"], speed), end="\n\n")
    print(table(["--to", "Episodes", "Peak memory, fewer", "Peak memory, more", "Growth"], memory))
    return 0


if __name__ == "__main__":
    sys.exit(main())
