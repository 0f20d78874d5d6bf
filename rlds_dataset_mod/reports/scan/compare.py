"""The findings that need the other episodes, and those that are true of the whole dataset."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.vectors import dimensions, width
from rlds_dataset_mod.reports.scan.findings import FINDING_NAMES, Finding
from rlds_dataset_mod.reports.scan.measure import EpisodeFacts
from rlds_dataset_mod.reports.scan.roles import Roles, short_key

_LEAST_EPISODES_TO_COMPARE = 8
_LEAST_LENGTH_FACTOR = 3
_ACTION_RANGES_AWAY = 3
# A finding on one key in this share of the episodes describes the dataset, not those episodes. Datasets
# such as Bridge fill the cameras that a recording lacks with a blank frame.
_COMMON_SHARES = {
    "blank_camera": 0.25,
    "no_instruction": 1.0,
    **dict.fromkeys(("not_finite", "bad_flags", "frozen_camera", "idle"), 0.9),
}
_LEAST_COMMON_EPISODES = 5


@dataclass(frozen=True)
class Comparison:
    findings: dict[tuple[str, int], list[Finding]]  # By split and index, for the episodes that have any.
    common: list[str]  # A sentence for each finding that is true of the whole dataset.

    def of(self, facts: EpisodeFacts) -> list[Finding]:
        return self.findings.get((facts.split, facts.index), [])


def compare_facts(episodes: Sequence[EpisodeFacts], roles: Roles, keeps_common: bool = False) -> Comparison:
    """`episodes` are in the dataset's order, which decides which of two equal ones is the duplicate."""
    common = {} if keeps_common else _common(episodes)
    found = [(facts, finding) for facts in episodes for finding in _particular(facts, roles, common)]
    found += [*_duplicates(episodes), *_length_outliers(episodes), *_action_outliers(episodes, roles)]
    findings = defaultdict(list)
    for facts, finding in sorted(found, key=lambda pair: FINDING_NAMES.index(pair[1].name)):
        findings[facts.split, facts.index].append(finding)
    return Comparison(dict(findings), list(common.values()))


def _common(episodes: Sequence[EpisodeFacts]) -> dict[tuple[str, str], str]:
    readable = [facts for facts in episodes if facts.steps]
    by_key = defaultdict(list)
    for facts in readable:
        for finding in facts.findings:
            if finding.name in _COMMON_SHARES:
                by_key[finding.name, finding.key].append(finding)
    sentences = {}
    for (name, key), findings in sorted(by_key.items()):
        least = 1 if name == "no_instruction" else _LEAST_COMMON_EPISODES
        if len(findings) >= max(_COMMON_SHARES[name] * len(readable), least):
            share = "all" if len(findings) == len(readable) else f"{len(findings):,} of"
            alike = len({(finding.detail, finding.step) for finding in findings}) == 1
            how = (
                findings[0].detail
                if alike
                else f"in the first, at step {findings[0].step}, {findings[0].detail}"
            )
            sentences[name, key] = f"{name} in {key}, in {share} {counted(len(readable), 'episode')}: {how}"
    return sentences


def _particular(facts: EpisodeFacts, roles: Roles, common: dict[tuple[str, str], str]) -> list[Finding]:
    blank = [finding for finding in facts.findings if finding.name == "blank_camera"]
    # However usual a blank camera is, an episode with no picture at all is not.
    sees_nothing = len(blank) == len(roles.cameras) > 1
    return [
        finding
        for finding in facts.findings
        if (finding.name, finding.key) not in common or (sees_nothing and finding in blank)
    ]


def _duplicates(episodes: Sequence[EpisodeFacts]) -> Iterator[tuple[EpisodeFacts, Finding]]:
    firsts: dict[bytes, EpisodeFacts] = {}
    for facts in episodes:
        if facts.digest and (first := firsts.setdefault(facts.digest, facts)) is not facts:
            yield facts, Finding("duplicate", f"it equals {first}")


def _length_outliers(episodes: Sequence[EpisodeFacts]) -> Iterator[tuple[EpisodeFacts, Finding]]:
    lengths = [facts.steps for facts in episodes if facts.steps]
    if len(lengths) < _LEAST_EPISODES_TO_COMPARE:
        return
    # Lengths spread by factors, not by steps.
    lower, median, upper = statistics.quantiles(lengths, method="inclusive")
    factor = max((upper / lower) ** 2, _LEAST_LENGTH_FACTOR)
    for facts in episodes:
        if facts.steps and not lower / factor <= facts.steps <= upper * factor:
            detail = f"it has {counted(facts.steps, 'step')}, where the median is {median:,.0f}"
            yield facts, Finding("length_outlier", detail)


def _action_outliers(
    episodes: Sequence[EpisodeFacts], roles: Roles
) -> Iterator[tuple[EpisodeFacts, Finding]]:
    measured = [facts for facts in episodes if facts.extremes is not None]
    if len(measured) < _LEAST_EPISODES_TO_COMPARE:
        return
    extremes = np.array([facts.extremes for facts in measured])
    lows, highs = extremes[:, 0], extremes[:, 1]
    # The usual range holds every step of all but the most extreme twentieth of the episodes on each side.
    left_out = max(len(measured) // 20, 2)
    low, high = np.sort(lows, axis=0)[left_out], np.sort(highs, axis=0)[-1 - left_out]
    with np.errstate(all="ignore"):  # A dimension without one finite value has infinite extremes.
        spread = high - low
        # A dimension that few episodes use, such as a gripper, has no range of its own.
        spread = np.where(spread > 1e-6, spread, spread.max(initial=1))
        below, above = (low - lows) / spread, (highs - high) / spread
        distances = np.nan_to_num(np.stack([below, above], axis=1), neginf=0)
    distances[..., low > high] = 0
    columns = dimensions(roles.actions)
    for position in np.flatnonzero(distances.max(axis=(1, 2)) > _ACTION_RANGES_AWAY):
        side, column = divmod(int(distances[position].argmax()), len(columns))
        leaf, dimension = columns[column]
        value, step = extremes[position, (side, side + 2), column]
        subject = f"dimension {dimension}" if width(leaf) > 1 else "it"
        detail = f"{subject} is {value:.4g}, where {low[column]:.3g} to {high[column]:.3g} is usual"
        yield measured[position], Finding("action_outlier", detail, short_key(leaf), int(step))
