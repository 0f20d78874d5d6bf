"""Times mods that are written with mod_dataset beside the built-in mods that do the same."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contenders
from benchmarks.arguments import absolute_path
from benchmarks.markdown import machine, megabytes, ratio, seconds, table
from benchmarks.measure import cache_bytecode
from benchmarks.sources import build_missing
from benchmarks.trials import Bench, Trial
from benchmarks.workloads import MIRRORED_KEY, RESIZE, START_UP, WORKLOADS, Workload

_WORKERS, _TIMEOUT_SECONDS = 2, 900
_BUILT_IN = {
    "mod_dataset_long": f'flip_images(axis="horizontal", keys="{MIRRORED_KEY}")',
    "mod_dataset_resize": RESIZE,
}
_HEADER = ["Workload", "Mod", "Whole run", "Two short episodes", "The work", "Over the built-in's", "Memory"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    groups = {name: _trials(name, arguments.scale, arguments.repeats) for name in _BUILT_IN}
    trials = [trial for group in groups.values() for trial in group]
    build_missing([START_UP.data, *(trial.workload.data for trial in trials)], arguments.work_dir)
    if arguments.build_only:
        return 0
    cache_bytecode(arguments.work_dir)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_WORKERS])
    with tempfile.TemporaryDirectory(prefix="outputs-", dir=arguments.work_dir) as scratch:
        bench = Bench(arguments.work_dir, Path(scratch), _TIMEOUT_SECONDS)
        bench.warm_up(trials)
        for group in groups.values():
            bench.alternate(group)
        bench.judge(trials[::4])
    rows = []
    for name, (own, own_start, built_in, built_in_start) in groups.items():
        for whole, start in ((own, own_start), (built_in, built_in_start)):
            work = _work(whole, start)
            times = [*map(seconds, (whole.seconds, start.seconds, work))]
            share = ratio(work, _work(built_in, built_in_start))
            rows.append([name, whole.workload.mods[0], *times, share, megabytes(whole.peak_bytes)])
    print(f"{machine()}. {_WORKERS} workers, scale {arguments.scale:g}.\n\n{table(_HEADER, rows)}")
    failures = [f"{trial.name}: {trial.failure}" for trial in trials if trial.failure]
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


def _trials(name: str, scale: float, repeats: int) -> list[Trial]:
    """The user's mod and the built-in one, each on the workload and on so little that it only starts."""
    whole = WORKLOADS[name].scaled(scale)
    sizes = {"whole": whole.data, "start": dataclasses.replace(whole.data, episodes=_WORKERS, steps=2)}
    return [
        Trial(f"{name}-{kind}-{size}", Workload(data, mods), contenders.ours, _WORKERS, repeats)
        for kind, mods in (("own", whole.mods), ("built_in", (_BUILT_IN[name],)))
        for size, data in sizes.items()
    ]


def _work(whole: Trial, start: Trial) -> float | None:
    is_measurable = whole.seconds and start.seconds and whole.seconds > start.seconds
    return (whole.seconds or 0) - (start.seconds or 0) if is_measurable else None


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_mods", description=__doc__)
    add = parser.add_argument
    add("--work_dir", type=absolute_path, required=True, help="Outside the project; keeps the workloads.")
    add("--repeats", type=int, default=3, help="Runs of each mod, whose median counts. Default: 3.")
    add("--scale", type=float, default=1.0, help="Multiplies the number of episodes; 0.01 is a quick trial.")
    add("--build_only", action="store_true", help="Build the workloads and stop.")
    return parser.parse_args(argv)


if __name__ == "__main__":
    sys.exit(main())
