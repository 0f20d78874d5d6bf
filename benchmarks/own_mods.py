"""Times two mod_dataset mods: one that touches no image, and one that mirrors one of two cameras."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contenders
from benchmarks.contenders import EARLIER, ORIGINAL, OURS, Earlier, Original
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import Command, cache_bytecode
from benchmarks.sources import build_missing
from benchmarks.trials import Bench, Converter, Trial
from benchmarks.workloads import MIRROR, START_UP, WORKLOADS, Workload

_HALVE, _WORKERS, _TIMEOUT_SECONDS = "halve", 2, 900


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    data = WORKLOADS["already_256"].scaled(arguments.scale).data
    rivals: dict[str, tuple[str, Earlier | Original]] = {_HALVE: (EARLIER, Earlier(arguments.earlier))}
    rivals[MIRROR] = rivals[_HALVE]
    if arguments.original:
        rivals[MIRROR] = ORIGINAL, Original(arguments.original, arguments.original_python, arguments.dlimp)
    pairs = {}
    for mod, (label, rival) in rivals.items():
        if objection := rival.objection():
            sys.exit(objection)
        converters: dict[str, Converter] = {OURS: contenders.ours, label: rival}
        pairs[mod] = [
            Trial(
                f"{mod}-{name}", Workload(data, (mod,)), _with_plugin(converter), _WORKERS, arguments.repeats
            )
            for name, converter in converters.items()
        ]
    trials = [trial for pair in pairs.values() for trial in pair]
    build_missing([START_UP.data, data], arguments.work_dir)
    cache_bytecode(arguments.work_dir)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_WORKERS])
    with tempfile.TemporaryDirectory(prefix="outputs-", dir=arguments.work_dir) as scratch:
        bench = Bench(arguments.work_dir, Path(scratch), _TIMEOUT_SECONDS)
        bench.warm_up(pairs[MIRROR])
        for pair in pairs.values():
            bench.alternate(pair)
        bench.judge(trials)
    header = ["Mod", "Compared with", "Our time", "Its time", "Speed-up", "Our memory", "Its memory"]
    rows = [
        [
            *(mod, rivals[mod][0], seconds(ours.seconds), seconds(other.seconds)),
            *(ratio(other.seconds, ours.seconds), megabytes(ours.peak_bytes), megabytes(other.peak_bytes)),
        ]
        for mod, (ours, other) in pairs.items()
    ]
    print(f"{machine()}. {_WORKERS} workers, {data}.\n\n{table(header, rows)}")
    failures = [f"{trial.name}: {trial.failure}" for trial in trials if trial.failure]
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


def _with_plugin(converter: Converter) -> Converter:
    def command(workload: Workload, data_dir: Path, target_dir: Path, workers: int) -> Command:
        plain = converter(workload, data_dir, target_dir, workers)
        plugin = [f"--plugin={Path(__file__).with_name('halve_mod.py')}"] * (_HALVE in workload.mods)
        return dataclasses.replace(plain, words=[*plain.words, *plugin])

    return command


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).expanduser().absolute()

    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_mods", description=__doc__)
    add = parser.add_argument
    add("--work_dir", type=path, required=True, help="Outside the project; keeps the built workloads.")
    add("--earlier", type=path, required=True, help="A checkout of another commit of this project.")
    add("--original", type=path, help="A checkout of kpertsch/rlds_dataset_mod, to compare the mirror with.")
    add("--original_python", type=path, help="The interpreter that runs it.")
    add("--dlimp", type=path, help="A checkout of kvablack/dlimp, which it imports.")
    add("--repeats", type=int, default=1, help="Runs of each contender, whose median counts. Default: 1.")
    add("--scale", type=float, default=1.0, help="Multiplies the number of episodes; 0.01 is a quick trial.")
    arguments = parser.parse_args(argv)
    if arguments.original and not (arguments.original_python and arguments.dlimp):
        parser.error("The original needs all of --original, --original_python and --dlimp.")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
