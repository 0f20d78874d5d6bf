"""Times deleting an episode and merging, against lerobot's own tools, and measures memory at two sizes.

It needs the environment that scripts/install_lerobot.sh makes.
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import xxhash

from benchmarks.lerobot_export import Recording, lerobot_python, write_sources
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, Measurement, RunFailed, cache_bytecode, measure
from rlds_dataset_mod import convert_dataset, merge_datasets

_REPOSITORY = Path(__file__).resolve().parents[1]
_COPIES, _MEMORY_FACTOR = 6, 10
_WITHOUT_THE_SECOND = "--splits=train[:1]+train[2:]"
_TIMEOUT_SECONDS = 900


def _recorded(recording: Recording, copies: int, video: str, folder: Path) -> Path:
    """A dataset of version 3.0 that holds the recording several times, which spares encoding them all."""
    write_sources(recording, folder)
    once = convert_dataset(folder / "bench", folder / "once", "lerobot", fps=30, video=video, quiet=True)
    return _repeated(Path(once.path), copies, folder / "all")


def _repeated(dataset: Path, copies: int, folder: Path) -> Path:
    sources = [shutil.copytree(dataset, folder / f"copy{number}") for number in range(copies)]
    return Path(merge_datasets(sources, folder, "bench", to="same", quiet=True).path)


def _ours(logs: Path, target: Path, *words: str | Path) -> Measurement:
    flags = ["--to=same", "--output_name=edited", f"--target_dir={target}"]
    command = Command([sys.executable, "-m", "rlds_dataset_mod", *words, *flags], _REPOSITORY)
    return measure(command, logs / f"editing-{target.name}.log", _TIMEOUT_SECONDS)


def _theirs(logs: Path, target: Path, work: str, *sources: Path) -> tuple[Measurement, float]:
    """Also its CPU seconds once its libraries were imported."""
    words = [str(lerobot_python()), "-m", "benchmarks.lerobot_editor", work, str(target), *map(str, sources)]
    environment = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(target.with_name("cache"))}
    log = logs / f"editing-{target.name}.log"
    run = measure(Command(words, _REPOSITORY, environment), log, _TIMEOUT_SECONDS)
    return run, float(re.findall(r"after the imports: (\S+)", log.read_text(errors="replace"))[-1])


def _packets(dataset: Path) -> Iterator[int]:
    for file in sorted(dataset.rglob("*.mp4")):
        with av.open(file) as video:
            yield from (xxhash.xxh3_64_intdigest(bytes(p)) for p in video.demux(video=0) if p.size)


def _speed_rows(recording: Recording, folder: Path, logs: Path) -> Iterator[list[str]]:
    source = _recorded(recording, _COPIES, "av1", folder)
    other, packets = shutil.copytree(source, folder / "other"), list(_packets(source))
    _ours(logs, folder / "warm", "convert", source, "--max_episodes=1")  # Compiles the code.
    _theirs(logs, folder / "their-warm", "merge", folder / "once/bench")
    kept = packets[: recording.steps] + packets[2 * recording.steps :]
    works: dict[str, tuple[list[Path], list[str | Path], list[int]]] = {
        "delete": ([source], ["convert", source, _WITHOUT_THE_SECOND], kept),
        "merge": ([source, other], ["merge", source, other], 2 * packets),
    }
    for work, (sources, words, expected) in works.items():
        theirs, working = _theirs(logs, folder / f"their-{work}", work, *sources)
        ours = _ours(logs, folder / f"our-{work}", *words)
        exact = [list(_packets(folder / f"{whose}-{work}")) == expected for whose in ("their", "our")]
        yield [
            work,
            " and ".join(map(seconds, (theirs.seconds, ours.seconds))),
            ratio(theirs.seconds, ours.seconds),
            " and ".join(map(seconds, (working, ours.cpu_seconds))),
            ratio(working, ours.cpu_seconds),
            " and ".join("yes" if is_exact else "no" for is_exact in exact),
        ]


def _memory_row(recording: Recording, folder: Path, logs: Path) -> list[str]:
    fewer = _recorded(recording, 2, "h264", folder)
    sources = {"fewer": fewer, "more": _repeated(fewer, _MEMORY_FACTOR, folder / "repeated")}
    few, many = (
        _ours(logs, folder / name, "convert", source, _WITHOUT_THE_SECOND, "--n_workers=1").peak_bytes
        for name, source in sources.items()
    )
    episodes = f"{2 * recording.episodes:,} and {2 * _MEMORY_FACTOR * recording.episodes:,}"
    return [episodes, megabytes(few), megabytes(many), ratio(many, few)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lerobot_editing", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True)
    parser.add_argument("--tiny", action="store_true", help="Only enough to show that it runs.")
    arguments = parser.parse_args(argv)
    lerobot_python()
    large = Recording(1, 10 if arguments.tiny else 300, (480, 640), False)
    small = Recording(2 if arguments.tiny else 100, 10, (64, 64), True)
    work_dir = arguments.work_dir.expanduser().absolute()
    work_dir.mkdir(parents=True, exist_ok=True)
    cache_bytecode(work_dir)
    try:
        with tempfile.TemporaryDirectory(prefix="editing-", dir=work_dir) as scratch:
            speed = list(_speed_rows(large, Path(scratch, "speed"), work_dir / "logs"))
            memory = _memory_row(small, Path(scratch, "memory"), work_dir / "logs")
    except RunFailed as error:
        sys.exit(f"Error: {error}")
    print(
        f"{machine()}. {_COPIES} episodes of {large.steps} frames of 480x640 AV1 in one file; one run each."
    )
    print("Each pair is lerobot 0.6.1 and rlds-mod. Only lerobot's CPU time leaves out the imports.\n")
    print(
        table(["Work", "Whole process", "Speed", "CPU time", "Less CPU by", "Same packets"], speed),
        end="\n\n",
    )
    print(table(["Episodes, one worker", "Peak memory, fewer", "Peak memory, more", "Growth"], [memory]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
