"""Compares this checkout with another in time and memory, and says whether they write the same shards."""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contenders
from benchmarks.arguments import absolute_path, checkout, some_of
from benchmarks.contenders import REPOSITORY, Converter, in_checkout
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, cache_bytecode
from benchmarks.sources import build_missing
from benchmarks.trials import Bench, Trial
from benchmarks.workloads import GROUPS, RESIZE, START_UP, WORKLOADS, Workload

_WORKERS, _TIMEOUT_SECONDS = 2, 900
_HEADER = ["Workload", "Our time", "Its time", "Time, ours / its", "CPU time, ours / its"]
_HEADER += ["Our memory", "Memory, ours / its", "Shards"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    jobs: dict[str, tuple[Workload, Converter]] = {
        name: (WORKLOADS[name].scaled(arguments.scale), contenders.ours) for name in arguments.workloads
    }
    if arguments.bridge:
        jobs["bridge"] = (START_UP, _resize_of(arguments.bridge))
    build_missing([START_UP.data, *(workload.data for workload, _ in jobs.values())], arguments.work_dir)
    if arguments.build_only:
        return 0
    pairs = {
        name: [
            Trial(f"{name}-{label}", workload, in_checkout(folder, convert), _WORKERS, arguments.repeats)
            for label, folder in (("ours", REPOSITORY), ("earlier", arguments.earlier))
        ]
        for name, (workload, convert) in jobs.items()
    }
    cache_bytecode(arguments.work_dir)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_WORKERS])
    rows = []
    with tempfile.TemporaryDirectory(prefix="outputs-", dir=arguments.work_dir) as scratch:
        bench = Bench(arguments.work_dir, Path(scratch), _TIMEOUT_SECONDS)
        bench.warm_up([trial for pair in pairs.values() for trial in pair])
        for name, (ours, other) in pairs.items():
            bench.alternate([ours, other])
            outputs = [bench.scratch / trial.name for trial in (ours, other)]
            times = [seconds(ours.seconds), seconds(other.seconds), ratio(ours.seconds, other.seconds)]
            memory = [megabytes(ours.peak_bytes), ratio(ours.peak_bytes, other.peak_bytes)]
            verdict = "FAILED" if ours.failure or other.failure else compare_shards(*outputs)
            rows.append([name, *times, ratio(ours.cpu_seconds, other.cpu_seconds), *memory, verdict])
            for output in outputs:
                shutil.rmtree(output, ignore_errors=True)
    print(f"{machine()}. {_WORKERS} workers, scale {arguments.scale:g}, medians of {arguments.repeats} runs.")
    print(f"\n{table(_HEADER, rows)}")
    return int(any(row[-1] != "equal" for row in rows))


def compare_shards(*folders: Path) -> str:
    shards = [sorted(folder.rglob("*.tfrecord-*")) for folder in folders]
    if not all(shards) or len(set(map(_digest, shards))) > 1:
        return "DIFFERENT"
    layouts = {tuple((shard.name, shard.stat().st_size) for shard in files) for files in shards}
    return "equal" if len(layouts) == 1 else "the same bytes, cut elsewhere"


def _digest(files: Sequence[Path]) -> bytes:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
    return digest.digest()


def _resize_of(dataset: Path) -> Converter:
    def command(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
        flags = [f"--dataset={dataset}", f"--target_dir={target_dir}", f"--n_workers={workers}"]
        return contenders.rlds_mod("modify", *flags, f"--mods={RESIZE}")

    return command


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--work_dir", type=absolute_path, required=True, help="Outside the project; keeps the workloads.")
    add("--earlier", type=checkout, required=True, help="A checkout of another commit of this project.")
    add("--bridge", type=absolute_path, help="The version folder of a Bridge sample, to resize that too.")
    add("--workloads", type=some_of(WORKLOADS, GROUPS), default=list(WORKLOADS), help="Default: all.")
    add("--repeats", type=int, default=3, help="Runs of each checkout, whose median counts. Default: 3.")
    add("--scale", type=float, default=1.0, help="Multiplies each workload's size.")
    add("--build_only", action="store_true", help="Build the workloads and stop.")
    return parser.parse_args(argv)


if __name__ == "__main__":
    sys.exit(main())
