"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from rlds_dataset_mod.console import counted, format_bytes, format_seconds

if TYPE_CHECKING:  # It would import NumPy before the workers are forked.
    from rlds_dataset_mod.episodes.leaf import Json

Status = Literal["converted", "already_done", "waiting", "dry_run"]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """`status` is "waiting" when this job of an array has done its share and others have not.

    After a dry run, the counts are estimates for the whole dataset.
    """

    status: Status
    path: str  # The new dataset's version folder.
    episodes_in: int = 0
    episodes_out: int = 0
    episodes_skipped: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    seconds: float = 0.0
    splits: dict[str, int] = field(default_factory=dict)  # Episodes in each split of the output.
    warnings: list[str] = field(default_factory=list)


def summary_of(provenance: Json, status: Status, path: str) -> Summary:
    splits = provenance["splits"]
    return Summary(
        status=status,
        path=path,
        episodes_in=sum(split["episodes_in"] for split in splits.values()),
        episodes_out=sum(split["episodes_out"] for split in splits.values()),
        episodes_skipped=len(provenance["skipped"]),
        bytes_in=provenance["source"]["bytes"],
        bytes_out=sum(shard["bytes"] for shard in provenance["shards"].values()),
        splits={name: split["episodes_out"] for name, split in splits.items() if split["episodes_out"]},
    )


def describe(summary: Summary) -> str:
    splits = ", ".join(f"{name} {count:,}" for name, count in summary.splits.items())
    episodes = f"{counted(summary.episodes_out, 'episode')} ({splits})"
    skipped = f", {summary.episodes_skipped:,} skipped as damaged" if summary.episodes_skipped else ""
    if summary.status == "already_done":
        return f"Already done: {summary.path} holds this job's {episodes}{skipped}."
    sizes = f"{format_bytes(summary.bytes_in)} -> " * bool(summary.bytes_in) + format_bytes(summary.bytes_out)
    return (
        f"Wrote {episodes} of {summary.episodes_in:,} read{skipped}; {sizes} "
        f"in {format_seconds(summary.seconds)}.\nOutput: {summary.path}"
    )
