"""Tables and figures as the benchmarks print them. A figure that was not measured is a dash."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from rlds_dataset_mod.version import __version__

ABSENT = "-"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def seconds(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f} s"


def megabytes(value: int | None) -> str:
    return ABSENT if value is None else f"{value / 1e6:,.1f} MB"


def ratio(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else ABSENT


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    # The package itself may be run from a checkout, and so have no metadata.
    versions = f"rlds_dataset_mod {__version__}, TFDS {metadata.version('tensorflow-datasets')}"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}; "
        f"Python {platform.python_version()}, {versions}"
    )
