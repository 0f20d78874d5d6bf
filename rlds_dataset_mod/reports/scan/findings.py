"""What can be wrong with an episode, and how a table's cell spells it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# In the order in which they are listed: the gravest first.
FINDING_NAMES = (
    "damaged",
    "empty",
    "not_finite",
    "duplicate",
    "bad_flags",
    "blank_camera",
    "frozen_camera",
    "idle",
    "action_outlier",
    "length_outlier",
    "no_instruction",
)
_ANY_NAME = "|".join(FINDING_NAMES)
_SEPARATOR = re.compile(rf"; (?=(?:{_ANY_NAME})(?: in | at step |: ))")
_SPELLING = re.compile(rf"({_ANY_NAME})(?: in (.*?))??(?: at step (\d+))?(?:: (.*))?", re.DOTALL)


class Finding(NamedTuple):
    name: str
    detail: str
    key: str = ""  # Without "steps/".
    step: int | None = None

    def __str__(self) -> str:
        key = f" in {self.key}" if self.key else ""
        step = "" if self.step is None else f" at step {self.step}"
        return f"{self.name}{key}{step}: {self.detail}"


def spell_findings(findings: Iterable[Finding]) -> str:
    return "; ".join(map(str, findings))


def parse_findings(text: str) -> list[Finding]:
    """The inverse of `spell_findings`. Raises ValueError for other text."""
    findings = []
    for part in filter(None, _SEPARATOR.split(text)):
        if not (match := _SPELLING.fullmatch(part)):
            raise ValueError(f"{part!r} is not a finding")
        name, key, step, detail = match.groups()
        findings.append(Finding(name, detail or "", key or "", None if step is None else int(step)))
    return findings
