"""The tables of one run of the benchmark."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping

from benchmarks.contenders import FLOOR, ORIGINAL, OURS, STOCK
from benchmarks.markdown import ABSENT, megabytes, ratio, seconds, table
from benchmarks.trials import Trial
from benchmarks.workloads import HEADLINE

START_UP, HELP, ONE_WORKER, TEN_TIMES = CHECKS = ("start_up", "help", "one_worker", "ten_times")
FEW, MANY = "few", "many"

# Trials by workload or check, and then by contender.
Results = Mapping[str, Mapping[str, Trial]]


def report(results: Results) -> str:
    workloads = {name: trials for name, trials in results.items() if name not in CHECKS}
    sections = {
        "Ratios": _ratios(workloads, _time(results.get(START_UP, {}), OURS)) if workloads else "",
        "Checks": _checks(results),
        "Measurements": _measurements(results),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)


def _time(trials: Mapping[str, Trial], contender: str) -> float | None:
    return trials[contender].seconds if contender in trials else None


def _ratios(workloads: Results, start_up: float | None) -> str:
    header = [
        "Workload",
        "Data",
        "Mods",
        "Ours",
        "Original / ours",
        "Stock / ours",
        "Ours / (floor + start-up)",
    ]
    header += ["Memory, ours / original", "Size, ours / original", "PSNR, ours - original"]
    rows = []
    for name, trials in workloads.items():
        workload = next(iter(trials.values())).workload
        ours, floor = _time(trials, OURS), _time(trials, FLOOR)
        rows.append(
            [
                *(name, str(workload.data), ", ".join(workload.mods), seconds(ours)),
                *(ratio(_time(trials, rival), ours) for rival in (ORIGINAL, STOCK)),
                ratio(ours, floor + start_up if floor and start_up else None),
                *_against_the_original(trials.get(OURS), trials.get(ORIGINAL)),
            ]
        )
    if set(HEADLINE) <= workloads.keys():
        means = [
            ratio(_headline_mean(workloads, rival), _headline_mean(workloads, OURS))
            for rival in (ORIGINAL, STOCK)
        ]
        rows.append(["Geometric mean of the main six", "", "", "", *means, "", "", "", ""])
    return table(header, rows)


def _headline_mean(workloads: Results, contender: str) -> float | None:
    times = [time for name in HEADLINE if (time := _time(workloads[name], contender))]
    return statistics.geometric_mean(times) if len(times) == len(HEADLINE) else None


def _against_the_original(ours: Trial | None, original: Trial | None) -> list[str]:
    if ours is None or original is None or ours.psnr is None or original.psnr is None:
        return [ABSENT] * 3
    if math.inf in (ours.psnr, original.psnr):
        gain = f"{_decibels(ours.psnr)} against {_decibels(original.psnr)}"
    else:
        gain = f"{ours.psnr - original.psnr:+.2f} dB"
    return [
        ratio(ours.peak_bytes, original.peak_bytes),
        ratio(ours.output_bytes, original.output_bytes),
        gain,
    ]


def _checks(results: Results) -> str:
    rows = list(_check_rows(results))
    return table(["Check", "Ours"], rows) if rows else ""


def _check_rows(results: Results) -> Iterator[tuple[str, str]]:
    if START_UP in results:
        yield "Start-up: two episodes of one frame", seconds(_time(results[START_UP], OURS))
    for name, trial in results.get(HELP, {}).items():
        yield f"`{name} --help`", seconds(trial.seconds)
    if pair := results.get(ONE_WORKER):
        yield (
            f"Time with one worker / with {pair[MANY].workers}",
            ratio(pair[FEW].seconds, pair[MANY].seconds),
        )
    if pair := results.get(TEN_TIMES):
        few, many = pair[FEW], pair[MANY]
        episodes = f"{many.workload.data.episodes} episodes / {few.workload.data.episodes}"
        yield f"Time for {episodes}", ratio(many.seconds, few.seconds)
        start_up = _time(results.get(START_UP, {}), OURS)
        if start_up and many.seconds and few.seconds and min(few.seconds, many.seconds) > start_up:
            yield "The same, less start-up", ratio(many.seconds - start_up, few.seconds - start_up)
        yield f"Peak memory for {episodes}", ratio(many.peak_bytes, few.peak_bytes)


def _measurements(results: Results) -> str:
    rows = [
        [
            name,
            contender,
            f"FAILED: {trial.failure}" if trial.failure else seconds(trial.seconds),
            ", ".join(f"{run.seconds:.2f}" for run in trial.runs),
            megabytes(trial.peak_bytes),
            megabytes(trial.output_bytes),
            _decibels(trial.psnr),
        ]
        for name, trials in results.items()
        for contender, trial in trials.items()
    ]
    return table(
        ["Workload", "Contender", "Best time", "All runs", "Peak memory (PSS)", "Output", "PSNR"], rows
    )


def _decibels(psnr: float | None) -> str:
    return ABSENT if psnr is None else "exact" if psnr == math.inf else f"{psnr:.2f} dB"
