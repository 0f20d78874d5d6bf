"""Times a merge and a shuffle against copying the files, and measures their memory and that of deciding."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.contenders import rlds_mod
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, Measurement, RunFailed, cache_bytecode, measure
from rlds_dataset_mod.console import format_bytes
from rlds_dataset_mod.episodes.leaf import Leaf, Level, Node
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.tfds.features_json import schema_files
from rlds_dataset_mod.formats.tfds.metadata import DEFAULT_TEMPLATE, info_with_splits, shard_name
from rlds_dataset_mod.records.example import encode_bytes, encode_floats, join_example
from rlds_dataset_mod.records.framing import write_record
from rlds_dataset_mod.storage.json_files import dump_json

_SOURCES = ("monday", "tuesday", "wednesday")
_KUKA_EPISODES, _KUKA_SHARDS = 580_392, 1024
_STEPS, _FRAME_BYTES, _TASKS = 20, 50_000, 100
_TIMEOUT_SECONDS = 600
_DECIDING = (
    "--mods=drop_duplicates,limit_episodes(10,per='task',seed=0)",
    *("--val_fraction=0.1", "--val_by=task", "--shuffle"),
)


def write_source(data_dir: Path, name: str, episodes: int, shards: int, steps: int, frame_bytes: int) -> Path:
    """Its frames are random bytes, since nothing here decodes one."""
    levels = (Level(1, is_dataset=True),)
    schema = Schema([Node(()), Node(("steps",), levels)]).add("task", (), "string")
    schema = schema.add("steps/action", (7,), np.float32)
    if frame_bytes:
        image = Leaf(("steps", "image"), levels, {}, (480, 640, 3), np.dtype("uint8"), "image", "jpeg")
        schema = schema.replace(image)
    folder, random = data_dir / name / "1.0.0", np.random.default_rng(0)
    folder.mkdir(parents=True)
    frames = (
        {"steps/image": encode_bytes(random.bytes(frame_bytes) for _ in range(steps))} if frame_bytes else {}
    )
    groups, size = np.array_split(np.arange(episodes), shards), 0
    for number, group in enumerate(groups):
        with (folder / shard_name(DEFAULT_TEMPLATE, name, "train", "tfrecord", number, shards)).open(
            "wb"
        ) as file:
            for index in group:
                features = {
                    "task": encode_bytes([f"task {index % _TASKS}".encode()]),
                    "steps/action": encode_floats(random.random((steps, 7), np.float32)),
                }
                write_record(file, pieces := join_example(features | frames))
                size += sum(map(len, pieces))
    info = info_with_splits(
        {"name": name, "version": "1.0.0"}, {"train": list(map(len, groups))}, {"train": size}
    )
    for file_name, content in {**schema_files(schema), "dataset_info.json": dump_json(info)}.items():
        (folder / file_name).write_bytes(content)
    return folder


class _Bench:
    def __init__(self, scratch: Path, log: Path) -> None:
        self.scratch, self.log, self.target = scratch, log, scratch / "target"

    def run(self, command: Command) -> Measurement:
        shutil.rmtree(self.target, ignore_errors=True)
        self.target.mkdir()
        os.sync()  # Or this run would wait for the writes of the last.
        return measure(command, self.log, _TIMEOUT_SECONDS)

    def run_job(self, episodes: int, *words: str | Path) -> Measurement:
        found = self.run(rlds_mod(*words, f"--target_dir={self.target}", "--output_name=all"))
        output = open_source(self.target / "all")
        if (written := sum(map(output.count, output.splits))) != episodes:
            raise RunFailed(f"{written} episodes were written, not {episodes}")
        return found

    def copying_rows(self, episodes: int, repeats: int) -> list[list[str]]:
        """`episodes` are those of each source in the smaller set; the larger has ten times as many."""
        small, large = (
            [
                write_source(self.scratch / str(count), name, count, 4, _STEPS, _FRAME_BYTES)
                for name in _SOURCES
            ]
            for count in (episodes, 10 * episodes)
        )
        script = 'target=$1; shift; cp -r --reflink=never "$@" "$target" && sync "$target"/*/*/*'
        copy = Command(["sh", "-c", script, "sh", self.target, *(f.parent for f in large)], self.scratch)
        total = episodes * len(_SOURCES)
        flags = {"merge": [], "merge --shuffle": ["--shuffle"]}
        in_small = {name: self.run_job(total, "merge", *small, *words) for name, words in flags.items()}
        copies, runs = [], {name: list[Measurement]() for name in flags}
        for _ in range(repeats):
            copies.append(self.run(copy).seconds)
            for name, words in flags.items():
                runs[name].append(self.run_job(10 * total, "merge", *large, *words))
        size = format_bytes(sum(file.stat().st_size for folder in large for file in folder.iterdir()))
        data, floor = f"{10 * total:,} episodes, {size}", float(np.median(copies))
        rows = [["cp and sync", data, seconds(floor), ratio(floor, floor), "-", "-"]]
        for name, found in runs.items():
            time, peak = (
                float(np.median([run.seconds for run in found])),
                max(r.peak_bytes or 0 for r in found),
            )
            growth = ratio(peak, in_small[name].peak_bytes)
            rows.append([name, data, seconds(time), ratio(time, floor), megabytes(peak or None), growth])
        return rows

    def deciding_row(self, episodes: int, shards: int) -> list[str]:
        source = write_source(self.scratch / "many", "many", episodes, shards, 1, 0)
        found = self.run_job(min(episodes, 10 * _TASKS), "modify", f"--dataset={source}", *_DECIDING)
        job = "drop_duplicates, limit_episodes, --val_by and --shuffle"
        return [
            job,
            f"{episodes:,} one-step episodes",
            seconds(found.seconds),
            "-",
            megabytes(found.peak_bytes),
            "-",
        ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.curating", description=__doc__)
    parser.add_argument("--work_dir", type=Path, required=True, help="On a disk with 5 GB free.")
    parser.add_argument("--tiny", action="store_true", help="Only check that it runs.")
    parser.add_argument("--only", choices=("copying", "deciding"), help="Run one half.")
    arguments = parser.parse_args(argv)
    work_dir = arguments.work_dir.expanduser().absolute()
    work_dir.mkdir(parents=True, exist_ok=True)
    cache_bytecode(work_dir)
    rows = []
    with tempfile.TemporaryDirectory(prefix="curating-", dir=work_dir) as scratch:
        bench = _Bench(Path(scratch), work_dir / "logs" / "curating.log")
        try:
            bench.deciding_row(2 * _TASKS, 2)  # Compiles the code.
            shutil.rmtree(bench.scratch / "many")
            if arguments.only != "deciding":
                rows += bench.copying_rows(*((1, 1) if arguments.tiny else (64, 3)))
            if arguments.only != "copying":
                rows.append(
                    bench.deciding_row(*((2000, 8) if arguments.tiny else (_KUKA_EPISODES, _KUKA_SHARDS)))
                )
        except RunFailed as error:
            sys.exit(f"Error: {error}")
    print(f"{machine()}.\n")
    header = [
        "Job",
        "Data",
        "Time",
        "Against copying",
        "Peak memory (PSS)",
        "Against a tenth of the episodes",
    ]
    print(table(header, rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
