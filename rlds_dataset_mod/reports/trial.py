"""Tries a job on a sample of its episodes: `--dry_run` and `--preview`."""

from __future__ import annotations

import itertools
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rlds_dataset_mod.console import Console, counted, format_bytes, format_seconds
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.formats.source import Shard, Span
from rlds_dataset_mod.images.sheet import draw_sheet
from rlds_dataset_mod.jobs.rewrite import Rewrite
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.reports.preview import compare_sources
from rlds_dataset_mod.storage import PathLike
from rlds_dataset_mod.storage.output_file import nearest_existing, output_file

# A dry run ends at the first of: enough kept episodes, a few of them and some seconds, many seconds.
_ENOUGH_KEPT, _FEW_KEPT = 64, 3
_SOME_SECONDS, _MANY_SECONDS = 10.0, 30.0
# Mods that need each split in order are tried on this many episodes from its start.
_SEQUENTIAL_EPISODES = 32

# For each shard, the numbers in it of the episodes that the job reads.
_Chosen = dict[Shard, list[range]]


class _Attempt(NamedTuple):
    receipt: Receipt
    outputs: list[tuple[str, int]]  # The split and size of each episode that would be written.
    seconds: float


def write_preview(rewrite: Rewrite, path: PathLike) -> None:
    source, chain, console = rewrite.pipeline.source, rewrite.pipeline.chain, rewrite.pipeline.console
    file = output_file(path, ".png", *source.folders(), rewrite.job.target)
    if any(stage.sees_whole_split for stage in chain.stages):
        console.say("The preview gives the mods one episode at a time, so the run may keep others.")
    # In a merge, each source has its own chain.
    by_chain: dict[Chain, _Chosen] = {}
    for shard, ranges in _chosen(rewrite.job).items():
        by_chain.setdefault(chain.for_episode(shard.split, shard.first_index), {})[shard] = ranges
    with chain.state_restored():
        labels, groups = compare_sources(
            {own: _sample(c) for own, c in by_chain.items()}, _MANY_SECONDS, console
        )
    if not groups:
        lacking = "readable episode" if labels else "images"
        console.warn(f"{source.folder} has no {lacking} to draw, so {file} is not written.")
        return
    mods = ", ".join(mod.name for mod in rewrite.pipeline.chosen) or "copying"
    file.write_bytes(draw_sheet(f"{source.name} before and after {mods}", labels, groups))
    console.say(f"Preview: {file}")


def dry_run(rewrite: Rewrite) -> Summary:
    pipeline, job = rewrite
    options, console, chosen = pipeline.options, pipeline.console, _chosen(job)
    counts = _counts(chosen)
    episodes = sum(count for _, count in counts)
    size = sum(shard.size_of(count) for shard, count in counts)
    is_sequential = pipeline.chain.is_sequential
    with pipeline.chain.state_restored():
        attempts = _attempts_in_order(job) if is_sequential else list(_scattered_attempts(job, chosen))
    tried_episodes = sum(attempt.receipt.episodes_in for attempt in attempts)
    receipts = [attempt.receipt for attempt in attempts]
    outputs = [output for attempt in attempts for output in attempt.outputs]
    report = job.report(job.total_tallies(receipts))[0]
    skipped = sum(len(receipt.skipped) for receipt in receipts)
    report += [f"{skipped:,} skipped as damaged"] * bool(skipped)
    is_whole = tried_episodes == episodes
    if is_whole and not outputs:
        raise RldsModError("; ".join(["No episode would be left", *report]) + ".")

    # Sizes and times follow the source's bytes, which are known, more closely than its episodes.
    by_bytes = 1.0 if is_whole else size / max(sum(receipt.bytes_in for receipt in receipts), 1)
    splits = _estimate_splits(job, attempts)
    summary = Summary(
        status="dry_run",
        path=str(job.target),
        episodes_in=episodes,
        episodes_out=sum(splits.values()),
        episodes_skipped=round(skipped * episodes / tried_episodes),
        bytes_in=round(size),
        bytes_out=round(by_bytes * sum(written for _, written in outputs)),
        seconds=by_bytes * _warm_seconds(attempts) / _workers(job, options),
        splits=splits,
        warnings=console.warnings,
    )
    tried = f"Dry run: tried {tried_episodes:,} of {counted(episodes, 'episode')} and wrote no dataset."
    console.say("\n  ".join([tried + " Among those:" * bool(report), *report]))
    if is_sequential and not is_whole:
        console.warn("the estimates assume that the mods treat the rest of each split as they did its start.")
    if outputs:
        by_split = ", ".join(f"{name} {count:,}" for name, count in splits.items())
        console.say(
            f"Estimated output: {counted(summary.episodes_out, 'episode')} ({by_split}), "
            f"{format_bytes(summary.bytes_out)} from {format_bytes(size)}"
        )
    else:
        console.warn("none of the episodes tried was kept, so the output's size is unknown, and may be zero.")
    workers = counted(_workers(job, options), "worker")
    console.say(f"Estimated time: {format_seconds(summary.seconds)} with {workers}")
    _report_target(job, summary, console)
    return summary


def _chosen(job: Job) -> _Chosen:
    chosen: _Chosen = {}
    for task in job.tasks():
        for shard in task.shards:
            if numbers := shard.numbers_in(task.span):
                chosen.setdefault(shard, []).append(numbers)
    return chosen


def _counts(chosen: _Chosen) -> list[tuple[Shard, int]]:
    return [(shard, sum(map(len, ranges))) for shard, ranges in chosen.items()]


def _sample(chosen: _Chosen) -> Iterator[tuple[Shard, int]]:
    for shard, position in scattered(_counts(chosen)):
        yield shard, next(itertools.islice(itertools.chain.from_iterable(chosen[shard]), position, None))


def _attempt(job: Job, task: Task) -> _Attempt:
    receipt, started = Receipt.for_task(task), time.monotonic()
    outputs = [
        (split, job.sink.encoded_size(encoded))
        for split, encoded in job.recipe.open().convert(task, receipt, job.sink.encode)
    ]
    return _Attempt(receipt, outputs, time.monotonic() - started)


def _attempts_in_order(job: Job) -> list[_Attempt]:
    starts = [span._replace(stop=min(span.stop, span.start + _SEQUENTIAL_EPISODES)) for span in job.spans]
    return [_attempt(job, task) for task in job.tasks(starts) if task.episodes]


def _scattered_attempts(job: Job, chosen: _Chosen) -> Iterator[_Attempt]:
    kept, spent = 0, 0.0
    for shard, number in _sample(chosen):
        index = shard.first_index + number
        list(shard.read(number, number))  # Finds the record untimed: a real run does not jump about.
        attempt = _attempt(job, Task(0, Span(shard.split, index, index + 1), (shard,)))
        yield attempt
        kept, spent = kept + bool(attempt.outputs), spent + attempt.seconds
        if kept >= _ENOUGH_KEPT or spent > (_SOME_SECONDS if kept >= _FEW_KEPT else _MANY_SECONDS):
            return


def _estimate_splits(job: Job, attempts: list[_Attempt]) -> dict[str, int]:
    """Each source split's size is known, so only the share that it keeps or hands on is estimated."""
    totals: Counter[str] = Counter()
    for span in job.spans:
        totals[span.split] += span.stop - span.start
    estimates = dict.fromkeys(job.splits, 0.0)
    for split, total in totals.items():
        own = [attempt for attempt in attempts if attempt.receipt.split == split]
        tried = sum(attempt.receipt.episodes_in for attempt in own or attempts)
        for attempt in own or attempts:
            for destination, _ in attempt.outputs:
                estimates[destination if own else split] += total / tried
    return {split: round(estimate) for split, estimate in estimates.items() if round(estimate)}


def _warm_seconds(attempts: list[_Attempt]) -> float:
    """Their time, without the imports and tracing that the first kept and the first dropped one paid for."""
    seconds = 0.0
    for is_kept in (True, False):
        alike = [attempt for attempt in attempts if bool(attempt.outputs) == is_kept]
        if warm := alike[1:] or alike:
            read = sum(attempt.receipt.bytes_in for attempt in warm)
            rate = sum(attempt.seconds for attempt in warm) / max(read, 1)
            seconds += rate * sum(attempt.receipt.bytes_in for attempt in alike)
    return seconds


def _workers(job: Job, options: Options) -> int:
    """Those that can work at once. Other machines are taken to be like this one."""
    each = options.local_workers if options.executor == "ray" else min(options.local_workers, usable_cores())
    return min(each * options.num_jobs, len(job.spans))


def _report_target(job: Job, summary: Summary, console: Console) -> None:
    # Without --target_dir, the target is under the working directory and may be the source itself.
    if job.source and not job.source.folder.contains(job.target) and (job.target / job.sink.MARKER).stat():
        console.say(f"{job.target} already holds a dataset; another job's is replaced only with --overwrite.")
    if job.target.is_remote:
        return
    folder = nearest_existing(job.target.parent)
    free = shutil.disk_usage(folder.url).free
    console.say(f"Free disk: {format_bytes(free)} in {folder}")
    if summary.bytes_out > free:
        console.warn(f"about {format_bytes(summary.bytes_out)} will not fit in {folder}.")
