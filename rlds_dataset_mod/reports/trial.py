"""Tries a job on a sample of its episodes: `--dry_run` and `--preview`."""

from __future__ import annotations

import dataclasses
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

from rlds_dataset_mod.console import Console, counted, format_bytes, format_seconds
from rlds_dataset_mod.engine.cores import usable_cores
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import Task
from rlds_dataset_mod.engine.receipt import Receipt
from rlds_dataset_mod.engine.scan import Scan
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.sampling import scattered
from rlds_dataset_mod.formats.source import Shard, Span
from rlds_dataset_mod.images.sheet import draw_sheet
from rlds_dataset_mod.jobs.mod_recipe import ModRecipe
from rlds_dataset_mod.reports.output_file import nearest_existing, output_file
from rlds_dataset_mod.reports.preview import camera_pairs, compare_episodes
from rlds_dataset_mod.storage import PathLike

# A dry run ends at the first of: enough kept episodes, a few of them and some seconds, many seconds.
_ENOUGH_KEPT, _FEW_KEPT = 64, 3
_SOME_SECONDS, _MANY_SECONDS = 10.0, 30.0


class _Attempt(NamedTuple):
    receipt: Receipt
    outputs: list[tuple[str, int]]  # The split and size of each episode that would be written.
    seconds: float


def decided(job: Job, options: Options, console: Console) -> Job:
    """The job after its first look at every episode, if it needs one. Writes nothing."""
    return dataclasses.replace(job.decide(Scan(options, console)), decide=None) if job.decide else job


def write_preview(job: Job, path: PathLike, console: Console) -> None:
    assert job.source is not None
    file = output_file(path, ".png", job.source.folder, job.target)
    counts = _counts(job)
    recipe = cast(ModRecipe, job.recipe.open())
    chain = recipe.chain_for(counts[0][0])
    # In a merge, each source has its own chain.
    counts = [(shard, count) for shard, count in counts if recipe.chain_for(shard) is chain]
    pairs = camera_pairs(chain)
    groups = compare_episodes(chain, pairs, scattered(counts), _MANY_SECONDS, console) if pairs else []
    if not groups:
        lacking = "readable episode" if pairs else "images"
        console.warn(f"{job.source.folder} has no {lacking} to draw, so {file} is not written.")
        return
    title = f"{job.source.name} before and after {', '.join(mod['name'] for mod in job.mods) or 'copying'}"
    file.write_bytes(draw_sheet(title, list(map(str, pairs)), groups))
    console.say(f"Preview: {file}")


def dry_run(job: Job, options: Options, console: Console) -> Summary:
    counts = _counts(job)
    episodes = sum(count for _, count in counts)
    size = sum((shard.size or 0) * count / shard.episodes for shard, count in counts)
    attempts = list(_attempts(job, counts))
    receipts = [attempt.receipt for attempt in attempts]
    outputs = [output for attempt in attempts for output in attempt.outputs]
    report = job.report(job.total_tallies(receipts))[0]
    skipped = sum(len(receipt.skipped) for receipt in receipts)
    report += [f"{skipped:,} skipped as damaged"] * bool(skipped)
    is_whole = len(attempts) == episodes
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
        episodes_skipped=round(skipped * episodes / len(attempts)),
        bytes_in=round(size),
        bytes_out=round(by_bytes * sum(written for _, written in outputs)),
        seconds=by_bytes * _warm_seconds(attempts) / _workers(job, options),
        splits=splits,
        warnings=console.warnings,
    )
    tried = f"Dry run: tried {len(attempts):,} of {counted(episodes, 'episode')} and wrote no dataset."
    console.say("\n  ".join([tried + " Among those:" * bool(report), *report]))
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


def _counts(job: Job) -> list[tuple[Shard, int]]:
    """How many episodes the job reads from each shard; they are always its first."""
    counts: dict[Shard, int] = {}
    for task in job.tasks():
        for shard in task.shards:
            counts[shard] = min(task.span.stop - shard.first_index, shard.episodes)
    return [(shard, count) for shard, count in counts.items() if count]


def _attempts(job: Job, counts: list[tuple[Shard, int]]) -> Iterator[_Attempt]:
    recipe, kept, spent = job.recipe.open(), 0, 0.0
    for shard, number in scattered(counts):
        index = shard.first_index + number
        task = Task(0, Span(shard.split, index, index + 1), (shard,))
        list(shard.read(number, number))  # Finds the record untimed: a real run does not jump about.
        receipt, started = Receipt.for_task(task), time.monotonic()
        outputs = [
            (split, job.sink.encoded_size(encoded))
            for split, encoded in recipe.convert(task, receipt, job.sink.encode)
        ]
        attempt = _Attempt(receipt, outputs, time.monotonic() - started)
        yield attempt
        kept, spent = kept + bool(outputs), spent + attempt.seconds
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
        for attempt in own or attempts:
            for destination, _ in attempt.outputs:
                estimates[destination if own else split] += total / len(own or attempts)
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
