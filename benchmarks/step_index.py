"""Times `rlds-mod index-steps` against `rlds-mod verify`, and random samples of videos against lerobot's.

The data is like LIBERO's. Its shards are links to one file, so every byte is read from the page cache: the
case in which `verify` is quickest. The videos need the environment that scripts/install_lerobot.sh makes.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contenders import rlds_mod
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, RunFailed, cache_bytecode, measure
from benchmarks.scan import write_repeated
from benchmarks.sources import build_missing, data_dir_of
from benchmarks.step_reader import FPS
from benchmarks.workloads import DATASET, Data

_REPOSITORY = Path(__file__).resolve().parents[1]
_TIMEOUT_SECONDS = 600
_BACKENDS = ("torchcodec", "pyav")


def _building(sample: Data, copies: int, repeats: int, work_dir: Path, scratch: Path) -> str:
    folder, cache, log = scratch / "repeated", scratch / "cache", work_dir / "logs" / "step-index.log"
    episodes = write_repeated(data_dir_of(sample, work_dir), sample.episodes, copies, 12, folder)
    commands = rlds_mod("verify", folder), rlds_mod("index-steps", folder, f"--cache_dir={cache}")
    runs = []
    for _ in range(1 + repeats):  # The first compiles the code.
        shutil.rmtree(cache, ignore_errors=True)
        runs.append([measure(command, log, _TIMEOUT_SECONDS).seconds for command in commands])
    if f"{episodes * sample.steps:,} steps" not in log.read_text():
        raise RunFailed(f"the index lacks some of the steps; see {log}")
    verify, index = map(statistics.median, zip(*runs[1:], strict=True))
    sizes = [sum(file.stat().st_size for file in place.iterdir()) for place in (folder, cache)]
    described = f"{episodes:,} x {str(sample).partition(' x ')[2]}"
    return table(
        ["Episodes", "verify", "index-steps", "index-steps / verify", "Dataset", "Index"],
        [[described, seconds(verify), seconds(index), ratio(index, verify), *map(megabytes, sizes)]],
    )


def _videos(sample: Data, count: int, repeats: int, python: Path, work_dir: Path, scratch: Path) -> str:
    log, source = work_dir / "logs" / "step-videos.log", data_dir_of(sample, work_dir) / DATASET
    flags = ["--to=lerobot", "--video=av1", f"--fps={FPS}", "--mods=drop_features('language_embedding')"]
    measure(rlds_mod("convert", source, f"--target_dir={scratch / 'videos'}", *flags), log, _TIMEOUT_SECONDS)
    folder = next(scratch.glob("videos/**/meta")).parent
    environment = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(scratch / "hf"),
        "RLDS_MOD_CACHE": str(scratch / "cache"),
    }
    runs: dict[str, list[list[float]]] = {reader: [] for reader in (*_BACKENDS, "ours")}
    for repeat in range(repeats):
        for reader in runs:
            if repeat and reader == "pyav":  # It is far behind, and slow to measure.
                continue
            program = sys.executable if reader == "ours" else python
            words: list[str | Path] = [program, "-m", "benchmarks.step_reader", folder, str(count), reader]
            measure(Command(words, _REPOSITORY, environment), log, _TIMEOUT_SECONDS)
            runs[reader].append([float(text) for text in re.findall(r" a s\w+: (\S+)", log.read_text())])
    medians = {
        reader: list(map(statistics.median, zip(*found, strict=True))) for reader, found in runs.items()
    }
    fastest = max(medians[backend][0] for backend in _BACKENDS)
    return table(
        [
            "Reader, in one process",
            "Random samples a second",
            "CPU time a sample",
            "Speed against lerobot's best",
        ],
        [
            [
                "StepDataset" if reader == "ours" else f"LeRobotDataset, {reader}",
                f"{rate:,.0f}",
                f"{cpu:.1f} ms",
                ratio(rate, fastest),
            ]
            for reader, (rate, cpu) in medians.items()
        ],
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.step_index", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="It needs about 1 GB.")
    parser.add_argument("--only", choices=("building", "videos"))
    parser.add_argument("--tiny", action="store_true", help="Only check that the benchmark runs.")
    arguments = parser.parse_args(argv)
    work_dir, tiny = arguments.work_dir.expanduser().absolute(), arguments.tiny
    sample, repeats = Data(4, 10 if tiny else 274, (256, 256), cameras=2), 1 if tiny else 3
    python = (
        Path(os.environ.get("LEROBOT_ENV") or _REPOSITORY / ".venv-lerobot").absolute() / "v3.0/bin/python"
    )
    if arguments.only != "building" and not python.exists():
        sys.exit(f"Error: {python} is missing. Run scripts/install_lerobot.sh, or set LEROBOT_ENV.")
    build_missing([sample], work_dir)
    cache_bytecode(work_dir)
    print(f"{machine()}.")
    try:
        with tempfile.TemporaryDirectory(prefix="steps-", dir=work_dir) as scratch:
            if arguments.only != "videos":
                print("\n" + _building(sample, 1 if tiny else 9, repeats, work_dir, Path(scratch)))
            if arguments.only != "building":
                count = 30 if tiny else 500
                print("\n" + _videos(sample, count, repeats, python, work_dir, Path(scratch)))
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
