"""The work of a scan's task: the facts of each episode, and what is wrong with it on its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import xxhash

from rlds_dataset_mod.episodes.column import Column, step_numbers
from rlds_dataset_mod.episodes.conformity import schema_faults
from rlds_dataset_mod.episodes.digest import episode_digest
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import BFLOAT16
from rlds_dataset_mod.episodes.motion import idle_steps, state_moves
from rlds_dataset_mod.episodes.pictures import looks_like_picture
from rlds_dataset_mod.episodes.vectors import as_numbers, is_float, joined
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.reports.scan.camera_checks import camera_findings, frame_sizes
from rlds_dataset_mod.reports.scan.findings import Finding
from rlds_dataset_mod.reports.scan.roles import Roles, short_key

_HASHED_FRAMES = 8
_IDLE_SHARE = 0.9
_LEAST_STEPS_TO_BE_IDLE = 3


@dataclass(slots=True)
class EpisodeFacts:
    """All that a scan keeps of an episode. None stands for what is not stored or could not be read."""

    split: str
    index: int
    size: int | None = None
    steps: int | None = None
    instruction: str | None = None
    success: bool | None = None
    idle_share: float | None = None
    findings: list[Finding] = field(default_factory=list)  # Those that need no other episode.
    digest: bytes | None = None
    # Four rows, with a column for each action dimension: its least and greatest value, and their steps.
    extremes: np.ndarray | None = None
    sampled_actions: np.ndarray | None = None
    id: str = ""
    origin: str = ""

    def __str__(self) -> str:
        return f"{self.split} episode {self.index}"


@dataclass(frozen=True)
class EpisodeMeasurer:
    roles: Roles
    deep: bool = False
    sampled_steps: int = 0  # How many actions of each episode to keep.

    def measure(self, episode: Episode, facts: EpisodeFacts) -> None:
        """Fills in `facts`. Raises DataError."""
        # NaN and infinity are findings here, not cause for NumPy's warnings.
        with np.errstate(all="ignore"):
            self._fill(facts, checked(episode))

    def _fill(self, facts: EpisodeFacts, episode: Episode) -> None:
        roles = self.roles
        facts.steps, facts.success = episode.num_steps, roles.succeeded(episode)
        if roles.instruction:
            facts.instruction = next((text for _, text in roles.instructions(episode) if text), "")
        if not facts.steps:
            facts.findings.append(Finding("empty", "it has no steps"))
            return
        if roles.instruction and not facts.instruction:
            facts.findings.append(Finding("no_instruction", "it is blank", short_key(roles.instruction)))
        facts.findings += _step_findings(episode)
        actions, states = joined(episode, roles.actions), joined(episode, roles.states)
        moves = state_moves(states)
        if roles.actions:
            idle = idle_steps(roles.actions, actions, states)
            moves = moves if roles.states else ~idle
            self._note_actions(facts, actions, idle)
        hasher = xxhash.xxh3_128()
        for leaf in roles.cameras:
            if len(column := episode.column(leaf)):
                sizes = frame_sizes(column)
                facts.findings += camera_findings(column, sizes, moves, self.deep)
                hasher.update(sizes.tobytes())
                # Hashing every frame would take about as long as reading it.
                if not self.deep and (stride := len(column) // _HASHED_FRAMES) > 1:
                    episode.put(leaf, column.take(np.arange(0, len(column), stride)))
        hasher.update(episode_digest(episode))
        facts.digest = hasher.digest()

    def _note_actions(self, facts: EpisodeFacts, actions: np.ndarray, idle: np.ndarray) -> None:
        facts.idle_share = round(float(idle.mean()), 3)
        leaves = self.roles.actions
        key = short_key(leaves[0]) if len(leaves) == 1 else leaves[0].path[1]
        if len(actions) >= _LEAST_STEPS_TO_BE_IDLE:
            if (actions == actions[0]).all():
                facts.findings.append(Finding("idle", "it never changes", key, 0))
            elif idle.mean() >= _IDLE_SHARE:
                detail = f"{idle.sum()} of {len(idle)} steps are idle"
                facts.findings.append(Finding("idle", detail, key, int(idle.argmax())))
        is_finite = np.isfinite(actions)
        low, high = np.where(is_finite, actions, np.inf), np.where(is_finite, actions, -np.inf)
        facts.extremes = np.array([low.min(0), high.max(0), low.argmin(0), high.argmax(0)], np.float32)
        if self.sampled_steps:
            steps = np.random.default_rng(facts.index).permutation(len(actions))[: self.sampled_steps]
            facts.sampled_actions = actions[steps].astype(np.float32)


def checked(episode: Episode) -> Episode:
    """The episode with every column parsed once and kept. Raises DataError unless they fit its schema."""
    for leaf in episode.schema.leaves.values():
        if leaf.kind != "opaque" and (not leaf.is_optional or episode.holds(leaf)):
            episode.put(leaf, episode.column(leaf))
    for fault in schema_faults(episode):
        raise DataError(fault)
    return episode


def _step_findings(episode: Episode) -> Iterator[Finding]:
    for leaf in episode.schema.leaves.values():
        if not (leaf.per_step and leaf.kind == "tensor" and not leaf.is_text):
            continue
        if leaf.path[1:] in (("is_first",), ("is_last",)):
            yield from _misplaced_flag(episode.column(leaf))
        # Depth maps mark their holes with NaN or infinity.
        elif is_float(leaf.dtype) and not looks_like_picture(leaf):
            yield from _not_finite(episode.column(leaf))


def _misplaced_flag(column: Column) -> Iterator[Finding]:
    flags = np.ravel(column.flat_values()).astype(bool)
    is_wrong = flags.copy()
    is_wrong[slice(1) if column.leaf.path[-1] == "is_first" else slice(-1, None)] ^= True
    for step in is_wrong.nonzero()[0][:1].tolist():
        yield Finding("bad_flags", f"it is {str(flags[step]).lower()}", short_key(column.leaf), step)


def _not_finite(column: Column) -> Iterator[Finding]:
    values = column.flat_values()
    if column.leaf.dtype == BFLOAT16:
        values = list(map(as_numbers, values))
    if isinstance(values, np.ndarray) and np.isfinite(values).all():
        return
    is_finite = np.array([np.isfinite(value).all() for value in values], bool)
    if is_finite.all():
        return
    steps = np.array(step_numbers(column.leaf, len(values), column.row_lengths))[~is_finite]
    first = np.ravel(values[int(is_finite.argmin())])
    count = len(np.unique(steps))
    detail = f"it holds {first[~np.isfinite(first)][0]}" + f" (the first of {count} such steps)" * (count > 1)
    yield Finding("not_finite", detail, short_key(column.leaf), int(steps[0]))
