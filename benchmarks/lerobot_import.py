"""Times reading LeRobot 3.0 against an earlier release: scanning and converting videos, and shuffling."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import skimage.data

from benchmarks.markdown import ABSENT, machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, Measurement, RunFailed, cache_bytecode, measure

_REPOSITORY = Path(__file__).resolve().parents[1]
_CAMERA, _FPS, _SIZE = "observation.images.top", 30, (480, 640)
_PLANTED = {1: "frozen_camera", 2: "blank_camera"}
_TIMEOUT_SECONDS = 300


def _recorded(steps: int) -> Iterator[np.ndarray]:
    """A fixed camera's view of a moving thing, with a sensor's noise."""
    scene, thing = skimage.data.stereo_motorcycle()[0], skimage.data.coffee()[100:260, 200:413]
    random = np.random.default_rng(0)
    for step in range(steps):
        frame = scene[: _SIZE[0], : _SIZE[1]].astype(np.float32)
        top, left = (int(150 + 150 * wave(0.06 * step)) for wave in (np.sin, np.cos))
        frame[top : top + thing.shape[0], left : left + thing.shape[1]] = thing
        yield (frame + 2 * random.standard_normal((*_SIZE, 1), np.float32)).clip(0, 255).astype(np.uint8)


def _encoded(frames: Iterable[np.ndarray]) -> bytes:
    """With lerobot's settings."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as video:
        stream = video.add_stream("libsvtav1", _FPS, options={"preset": "12", "crf": "30", "g": "2"})
        stream.height, stream.width = _SIZE
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, _FPS)
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))
    return file.getvalue()


def _write_video(file: Path, episodes: int, steps: int) -> None:
    """One sound episode again and again, but for the planted ones."""
    os.environ["SVT_LOG"] = "1"
    frames = list(_recorded(steps))
    sound, frozen = _encoded(frames), _encoded(frames[min(step, steps // 3)] for step in range(steps))
    planted = {"frozen_camera": frozen, "blank_camera": _encoded([frames[0] * 0] * steps)}
    file.parent.mkdir(parents=True)
    with av.open(file, "w") as output:
        with av.open(io.BytesIO(sound), "r") as first:
            stream = output.add_stream_from_template(first.streams.video[0], opaque=True)
        for episode in range(episodes):
            with av.open(io.BytesIO(planted.get(_PLANTED.get(episode, ""), sound)), "r") as video:
                for packet in video.demux(video=0):
                    if packet.pts is not None and packet.dts is not None and packet.time_base:
                        shift = round(Fraction(episode * steps, _FPS) / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        output.mux(packet)


def _write_dataset(folder: Path, episodes: int, steps: int, has_video: bool) -> Path:
    """A row group for each episode, as lerobot records them."""
    numbers, rows = np.arange(episodes), np.arange(episodes * steps)
    vectors = np.random.default_rng(0).standard_normal((2, len(rows) * 6), np.float32)
    keys = ("action", "observation.state")
    data = {
        key: pa.FixedSizeListArray.from_arrays(values, 6) for key, values in zip(keys, vectors, strict=True)
    }
    data |= {
        "timestamp": (rows % steps / _FPS).astype(np.float32),
        "frame_index": rows % steps,
        "index": rows,
    }
    data |= {"episode_index": rows // steps, "task_index": rows * 0}
    listed = {"episode_index": numbers, "length": numbers * 0 + steps}
    listed |= {f"data/{name}_index": numbers * 0 for name in ("chunk", "file")}
    features = {key: {"dtype": "float32", "shape": [6]} for key in keys}
    if has_video:
        _write_video(folder / f"videos/{_CAMERA}/file-0.mp4", episodes, steps)
        features[_CAMERA] = {"dtype": "video", "shape": [*_SIZE, 3]}
        listed |= {f"videos/{_CAMERA}/{name}_index": numbers * 0 for name in ("chunk", "file")}
        for side, first in (("from", numbers), ("to", numbers + 1)):
            listed[f"videos/{_CAMERA}/{side}_timestamp"] = np.divide(first * steps, _FPS)
    for name, columns, group in (
        ("data/file-0", data, steps),
        ("meta/episodes/chunk-000/file-000", listed, None),
        ("meta/tasks", {"task_index": [0], "task": ["pick it up"]}, None),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", row_group_size=group)
    paths = {
        "data_path": "data/file-{file_index}.parquet",
        "video_path": "videos/{video_key}/file-{file_index}.mp4",
    }
    info = {"codebase_version": "v3.0", "fps": _FPS, "total_episodes": episodes, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info | paths))
    return folder


def _run(release: Path, work_dir: Path, verb: str, source: Path, *flags: str) -> Measurement:
    with tempfile.TemporaryDirectory(dir=work_dir) as target:
        scanned = Path(target, "scan.jsonl")
        output = f"--out={scanned}" if verb == "scan" else f"--target_dir={target}"
        words = [sys.executable, "-m", "rlds_dataset_mod", verb, str(source), output, *flags]
        command = Command(words, release, {"PYTHONPATH": str(release)})
        run = measure(command, work_dir / "logs/lerobot-import.log", _TIMEOUT_SECONDS)
        if verb == "scan" and release == _REPOSITORY:
            findings = [json.loads(line)["findings"] for line in scanned.read_text().splitlines()]
            if {n: text.split()[0] for n, text in enumerate(findings) if "_camera" in text} != _PLANTED:
                raise RunFailed(f"the scan did not find just the planted cameras: {findings}")
    return run


def _rows(earlier: Path, work_dir: Path, scratch: Path, tiny: bool) -> Iterator[list[str]]:
    episodes, steps, few = (3, 24, 10) if tiny else (20, 90, 1000)
    videos = _write_dataset(scratch / "videos", episodes, steps, has_video=True)
    small, large = (_write_dataset(scratch / f"n{count}", count, 5, False) for count in (few, 10 * few))
    for release in (earlier, _REPOSITORY):  # Compiles the code.
        _run(release, work_dir, "convert", videos, "--max_episodes=1", "--mods=subsample_steps(20)")
    frames = f"{episodes * steps:,} frames of 480x640 AV1"
    # The last item says whether to run the earlier release, which cannot shuffle the large dataset.
    for work, source, (verb, *flags), is_compared in (
        (f"Scan {frames}", videos, ["scan"], True),
        ("The same to RLDS", videos, ["convert"], True),
        ("The same, resized", videos, ["convert", "--mods=resize_and_jpeg_encode"], True),
        (f"{few:,} episodes of 5 steps to RLDS", small, ["convert"], True),
        ("The same, shuffled", small, ["convert", "--shuffle"], True),
        (f"{10 * few:,} episodes of 5 steps to RLDS", large, ["convert"], True),
        ("The same, shuffled", large, ["convert", "--shuffle"], False),
    ):
        ours = _run(_REPOSITORY, work_dir, verb, source, *flags)
        row = [work, seconds(ours.seconds), megabytes(ours.peak_bytes)]
        if not is_compared:
            yield [*row, *[ABSENT] * 3]
            continue
        theirs = _run(earlier, work_dir, verb, source, *flags)
        ratios = ratio(theirs.seconds, ours.seconds), ratio(theirs.cpu_seconds, ours.cpu_seconds)
        yield [*row, megabytes(theirs.peak_bytes), *ratios]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lerobot_import", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument(
        "--earlier", type=Path, required=True, help="A checkout of the release to compare with."
    )
    parser.add_argument("--tiny", action="store_true", help="Only enough to show that it runs.")
    arguments = parser.parse_args(argv)
    work_dir = arguments.work_dir.expanduser().absolute()
    work_dir.mkdir(parents=True, exist_ok=True)
    cache_bytecode(work_dir)
    try:
        with tempfile.TemporaryDirectory(prefix="lerobot-", dir=work_dir) as scratch:
            rows = list(_rows(arguments.earlier.absolute(), work_dir, Path(scratch), arguments.tiny))
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    print(f"{machine()}. Whole processes, one run each.\n")
    header = ["Work", "Time", "Peak memory (PSS)", "The earlier release's", "Speed", "Speed in CPU time"]
    print(table(header, rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
