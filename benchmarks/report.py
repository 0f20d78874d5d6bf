"""The tables of one run of the benchmark."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping

from benchmarks.contenders import CONTENDERS, FLOOR, ORIGINAL, OURS, STOCK
from benchmarks.markdown import ABSENT, megabytes, ratio, seconds, table
from benchmarks.trials import Trial
from benchmarks.workloads import HEADLINE, MIX_GIB

START_UP, HELP, ONE_WORKER, TEN_TIMES = CHECKS = ("start_up", "help", "one_worker", "ten_times")
FEW, MANY = "few", "many"

# Trials by workload or check, and then by contender.
Results = Mapping[str, Mapping[str, Trial]]


def report(results: Results) -> str:
    workloads = {name: trials for name, trials in results.items() if name not in CHECKS}
    start_ups = results.get(START_UP, {})
    sections = {
        "Speed": _speeds(workloads, start_ups) if workloads else "",
        "OpenVLA's mix, estimated": _mix(workloads, start_ups),
        "Memory, size and quality": _outputs(workloads),
        "Checks": _checks(results),
        "Measurements": _measurements(results),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)


def _time(trials: Mapping[str, Trial], contender: str) -> float | None:
    return trials[contender].seconds if contender in trials else None


def _cpu_time(trials: Mapping[str, Trial], contender: str) -> float | None:
    return trials[contender].cpu_seconds if contender in trials else None


def _speeds(workloads: Results, start_ups: Mapping[str, Trial]) -> str:
    rivals = [rival for rival in (ORIGINAL, STOCK) if any(rival in trials for trials in workloads.values())]
    header = ["Workload", "Data", "Mods", "Ours", "Our CPU time"]
    header += [f"{rival.title()} / ours{unit}" for rival in rivals for unit in ("", ", CPU")]
    header.append("Ours / (floor + start-up)")
    rows = []
    for name, trials in workloads.items():
        workload = next(iter(trials.values())).workload
        ours, floor, start_up = _time(trials, OURS), _time(trials, FLOOR), _time(start_ups, OURS)
        rows.append(
            [
                *(name, str(workload.data), ", ".join(workload.mods)),
                *(seconds(ours), seconds(_cpu_time(trials, OURS))),
                *(
                    ratio(of(trials, rival), of(trials, OURS))
                    for rival in rivals
                    for of in (_time, _cpu_time)
                ),
                ratio(ours, floor + start_up if floor and start_up else None),
            ]
        )
    if set(HEADLINE) <= workloads.keys():
        means = [
            ratio(_headline_mean(workloads, rival, of), _headline_mean(workloads, OURS, of))
            for rival in rivals
            for of in (_time, _cpu_time)
        ]
        rows.append(["Geometric mean of the main six", "", "", "", "", *means, ""])
    return table(header, rows)


def _outputs(workloads: Results) -> str:
    rows = [
        [name, *_against(trials.get(OURS), trials[ORIGINAL])]
        for name, trials in workloads.items()
        if ORIGINAL in trials
    ]
    header = ["Workload", "Memory, ours / the original's", "Size, ours / its", "PSNR, ours - its"]
    return table(header, rows) if rows else ""


def _mix(workloads: Results, start_ups: Mapping[str, Trial]) -> str:
    hours = {contender: _mix_core_hours(workloads, start_ups, contender) for contender in CONTENDERS}
    rows = [
        [
            contender,
            f"{value:,.1f}",
            ratio(value, hours[OURS]),
            "no" if _time(start_ups, contender) else "yes",
        ]
        for contender, value in hours.items()
        if value and contender != FLOOR
    ]
    return table(["Contender", "Core-hours", "Over ours", "Includes start-up"], rows) if rows else ""


def _mix_core_hours(workloads: Results, start_ups: Mapping[str, Trial], contender: str) -> float | None:
    """Each workload's time, scaled to the bytes that it stands for. A real mix starts up only 27 times."""
    start_up, total = _time(start_ups, contender) or 0, 0.0
    for name, gib in MIX_GIB.items():
        trial = workloads.get(name, {}).get(contender)
        if trial is None or trial.seconds is None or trial.seconds <= start_up:
            return None
        total += (trial.seconds - start_up) * trial.workers * (gib << 30) / trial.source_bytes
    return total / 3600


def _headline_mean(
    workloads: Results, contender: str, time_of: Callable[[Mapping[str, Trial], str], float | None]
) -> float | None:
    times = [time for name in HEADLINE if (time := time_of(workloads[name], contender))]
    return statistics.geometric_mean(times) if len(times) == len(HEADLINE) else None


def _against(ours: Trial | None, theirs: Trial | None) -> list[str]:
    if ours is None or theirs is None or ours.psnr is None or theirs.psnr is None:
        return [ABSENT] * 3
    if math.inf in (ours.psnr, theirs.psnr):
        gain = f"{_decibels(ours.psnr)} against {_decibels(theirs.psnr)}"
    else:
        gain = f"{ours.psnr - theirs.psnr:+.2f} dB"
    return [
        ratio(ours.peak_bytes, theirs.peak_bytes),
        ratio(ours.output_bytes, theirs.output_bytes),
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
            seconds(trial.cpu_seconds),
            ", ".join(f"{run.seconds:.2f}" for run in trial.runs),
            megabytes(trial.peak_bytes),
            megabytes(trial.output_bytes),
            _decibels(trial.psnr),
        ]
        for name, trials in results.items()
        for contender, trial in trials.items()
    ]
    return table(
        [
            "Workload",
            "Contender",
            "Median time",
            "Median CPU time",
            "All runs",
            "Peak memory (PSS)",
            "Output",
            "PSNR",
        ],
        rows,
    )


def _decibels(psnr: float | None) -> str:
    return ABSENT if psnr is None else "exact" if psnr == math.inf else f"{psnr:.2f} dB"
