"""What `rlds-mod scan` prints at the end."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from rlds_dataset_mod.console import counted, format_bytes
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.reports.scan.compare import Comparison
from rlds_dataset_mod.reports.scan.findings import FINDING_NAMES
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts

_TASKS_SHOWN, _EPISODES_SHOWN = 10, 3
_TASK_CHARACTERS = 90


def summary_lines(episodes: Sequence[EpisodeFacts], comparison: Comparison) -> Iterator[str]:
    splits = listed(f"{count:,} in {split}" for split, count in Counter(e.split for e in episodes).items())
    size = format_bytes(sum(facts.size or 0 for facts in episodes))
    yield f"\n{counted(len(episodes), 'episode')} ({splits}), {size}"
    if lengths := [facts.steps for facts in episodes if facts.steps is not None]:
        yield (
            f"{counted(sum(lengths), 'step')}: the shortest episode has {min(lengths):,}, "
            f"the median {statistics.median(lengths):,.0f} and the longest {max(lengths):,}"
        )
    if outcomes := [facts.success for facts in episodes if facts.success is not None]:
        yield f"{sum(outcomes):,} of {counted(len(outcomes), 'episode')} succeed"
    yield from _tasks(episodes)
    if comparison.common:
        yield "\nTrue of much of the dataset, so not held against single episodes (--all_findings does that)"
        yield from (f"  {sentence}" for sentence in comparison.common)
    yield from _findings(episodes, comparison)


def _tasks(episodes: Sequence[EpisodeFacts]) -> Iterator[str]:
    tasks = Counter(facts.instruction for facts in episodes if facts.instruction)
    if not tasks:
        return
    yield f"\n{counted(len(tasks), 'task')}"
    shown = tasks.most_common(_TASKS_SHOWN)
    for task, count in shown:
        line = " ".join(task.split())
        yield f"  {count:7,}  {line[:_TASK_CHARACTERS]}{'...' * (len(line) > _TASK_CHARACTERS)}"
    if others := len(tasks) - len(shown):
        yield f"  {tasks.total() - sum(count for _, count in shown):7,}  in {counted(others, 'other task')}"


def _findings(episodes: Sequence[EpisodeFacts], comparison: Comparison) -> Iterator[str]:
    flagged = [facts for facts in episodes if comparison.of(facts)]
    yield f"\nFindings in {counted(len(flagged), 'episode')}" if flagged else "\nNo episode has a finding."
    for name in FINDING_NAMES:
        hits = [
            (facts, findings[0])
            for facts in flagged
            if (findings := [finding for finding in comparison.of(facts) if finding.name == name])
        ]
        if hits:
            yield f"  {name}: {counted(len(hits), 'episode')}"
        for facts, finding in hits[:_EPISODES_SHOWN]:
            yield f"    {facts}{str(finding).removeprefix(name)}"
