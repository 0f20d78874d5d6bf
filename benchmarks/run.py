"""Times rlds-mod beside the original, stock TFDS and the floor, as Markdown tables."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import contenders, workloads
from benchmarks.arguments import absolute_path, some_of
from benchmarks.contenders import CONTENDERS, FLOOR, ORIGINAL, OURS, REPOSITORY, STOCK, Converter, Original
from benchmarks.markdown import machine
from benchmarks.measure import Command, cache_bytecode
from benchmarks.report import CHECKS, FEW, HELP, MANY, ONE_WORKER, START_UP, TEN_TIMES, report
from benchmarks.sources import build_missing
from benchmarks.trials import Bench, Trial
from benchmarks.workloads import GROUPS, WORKLOADS, Workload, growth_pair
from rlds_dataset_mod.errors import listed

_QUICK_REPEATS = 5  # For runs so short that one hiccup would be most of their time.


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    results = _plan(arguments)
    trials = [trial for group in results.values() for trial in group.values()]
    build_missing([workloads.START_UP.data, *(trial.workload.data for trial in trials)], arguments.work_dir)
    if arguments.build_only:
        return 0
    cache_bytecode(arguments.work_dir)
    # Or TensorFlow's threads would use every core of a larger machine.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.workers])
    with tempfile.TemporaryDirectory(prefix="outputs-", dir=arguments.work_dir) as scratch:
        bench = Bench(arguments.work_dir, Path(scratch), arguments.timeout)
        bench.warm_up(trials)
        for group in results.values():
            bench.alternate(list(group.values()))
        bench.judge([trial for name, group in results.items() if name != HELP for trial in group.values()])
    print(f"{machine()}. {arguments.workers} workers, scale {arguments.scale:g}.\n\n{report(results)}")
    return int(any(trial.failure for trial in trials))


def _plan(arguments: argparse.Namespace) -> dict[str, dict[str, Trial]]:
    converters: dict[str, Converter | None] = {OURS: contenders.ours, STOCK: contenders.stock, FLOOR: None}
    if arguments.original:
        converters[ORIGINAL] = Original(arguments.original, arguments.original_python, arguments.dlimp)
    plan: dict[str, dict[str, Trial]] = {}

    def add(
        group: str,
        label: str,
        workload: Workload,
        converter: Converter | None = contenders.ours,
        workers: int = arguments.workers,
        repeats: int = arguments.repeats,
    ) -> None:
        plan.setdefault(group, {})[label] = Trial(f"{group}-{label}", workload, converter, workers, repeats)

    for name in arguments.workloads:
        for contender in arguments.contenders:
            repeats = arguments.slow_repeats if contender in (ORIGINAL, STOCK) else arguments.repeats
            add(
                name,
                contender,
                WORKLOADS[name].scaled(arguments.scale),
                converters[contender],
                repeats=repeats,
            )
    if START_UP in arguments.checks:
        add(START_UP, OURS, workloads.START_UP, repeats=_QUICK_REPEATS)
        for rival in (ORIGINAL, STOCK):
            if rival in arguments.contenders:
                add(START_UP, rival, workloads.START_UP, converters[rival], repeats=arguments.slow_repeats)
    if HELP in arguments.checks:
        # absl exits with status 1 after printing help.
        script = Command([sys.executable, "modify_rlds_dataset.py", "--help"], REPOSITORY, statuses=(0, 1))
        helps = {"rlds-mod modify": contenders.rlds_mod("modify", "--help"), "modify_rlds_dataset.py": script}
        for label, command in helps.items():
            add(HELP, label, workloads.START_UP, _always(command), repeats=_QUICK_REPEATS)
    if ONE_WORKER in arguments.checks:
        for label, workers in ((FEW, 1), (MANY, arguments.workers)):
            add(ONE_WORKER, label, WORKLOADS["jpeg"].scaled(arguments.scale), workers=workers)
    if TEN_TIMES in arguments.checks:
        for label, workload in zip((FEW, MANY), growth_pair(arguments.scale), strict=True):
            add(TEN_TIMES, label, workload)
    return plan


def _always(command: Command) -> Converter:
    return lambda *_: command


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add(
        "--work_dir",
        type=absolute_path,
        required=True,
        help="Outside the project; keeps the built workloads.",
    )
    add(
        "--workloads",
        type=some_of(WORKLOADS, GROUPS),
        default=list(WORKLOADS),
        help=f"Some of {listed(WORKLOADS)}; the groups {listed(GROUPS)}; or none.",
    )
    add("--checks", type=some_of(CHECKS), default=list(CHECKS), help=f"Some of {listed(CHECKS)}; or none.")
    add("--contenders", type=some_of(CONTENDERS), help=f"Some of {listed(CONTENDERS)}.")
    add("--repeats", type=int, default=3, help="Runs of each contender, whose median counts. Default: 3.")
    add("--slow_repeats", type=int, help="Runs of the original and of stock TFDS. Default: --repeats.")
    add("--scale", type=float, default=1.0, help="Multiplies each workload's size; 0.05 is a quick trial.")
    add("--workers", type=int, default=2, help="Workers, and cores for everyone. Default: 2.")
    add("--timeout", type=float, default=900, help="Seconds after which a run counts as failed.")
    add("--build_only", action="store_true", help="Build the workloads and stop.")
    add("--original", type=absolute_path, metavar="CHECKOUT", help="A checkout of kpertsch/rlds_dataset_mod.")
    add("--original_python", type=absolute_path, metavar="PYTHON", help="The interpreter that runs it.")
    add(
        "--dlimp",
        type=absolute_path,
        metavar="CHECKOUT",
        help="A checkout of kvablack/dlimp, which it imports.",
    )
    arguments = parser.parse_args(argv)

    for flag in ("repeats", "slow_repeats", "scale", "workers", "timeout"):
        if (value := getattr(arguments, flag)) is not None and value <= 0:
            parser.error(f"--{flag} must be above 0.")
    arguments.slow_repeats = arguments.slow_repeats or arguments.repeats
    if arguments.work_dir.resolve().is_relative_to(REPOSITORY):
        parser.error("--work_dir will hold gigabytes; put it outside the project.")
    paths = (arguments.original, arguments.original_python, arguments.dlimp)
    if arguments.contenders is None:
        arguments.contenders = [name for name in CONTENDERS if name != ORIGINAL or any(paths)]
    if (any(paths) or ORIGINAL in arguments.contenders) and not all(paths):
        parser.error("The original needs all of --original, --original_python and --dlimp.")
    if ORIGINAL in arguments.contenders and (objection := Original(*paths).objection()):
        parser.error(objection)
    if not (arguments.checks or (arguments.workloads and arguments.contenders)):
        parser.error("Nothing is left to run.")
    return arguments


if __name__ == "__main__":
    sys.exit(main())
