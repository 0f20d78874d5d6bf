"""Which recording an episode stands for, wherever it has been moved since."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

# An id, and where a dataset holds it more than once, the number of the copy.
NUMBERED_ID = re.compile(r"([c-f][0-9a-f]{15})(?:\.([1-9][0-9]*))?")


class Identity(NamedTuple):
    id: str
    origin: str  # Where the recording was first read, as in "robot-train.tfrecord-00000-of-00002#3".


UNKNOWN = Identity("", "")


def new_id(*facts: object) -> str:
    """16 hex digits from numbers and texts. The first is a letter, so no spreadsheet reads it as a number."""
    return f"{xxhash.xxh3_64_intdigest(':'.join(map(str, facts)).encode(errors='replace')) | 3 << 62:x}"


def numbered_ids(ids: Sequence[str]) -> list[str]:
    """Tells the copies of one recording apart, as ID.1 and ID.2. An id that is there once stays as it is."""
    totals, seen, numbered = Counter(ids), Counter[str](), []
    for text in ids:
        seen[text] += 1
        numbered.append(f"{text}.{seen[text]}" if text and totals[text] > 1 else text)
    return numbered
