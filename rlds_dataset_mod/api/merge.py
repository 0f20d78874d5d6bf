"""merge_datasets."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.api.run import run_or_try
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.options import FormatOptions

if TYPE_CHECKING:
    from rlds_dataset_mod.engine.job import Job
    from rlds_dataset_mod.storage import PathLike


def merge_datasets(
    sources: Iterable[PathLike],
    target_dir: PathLike | None = None,
    output_name: str | None = None,
    mods: str | Sequence[Any] | None = None,
    *,
    data_dir: PathLike | None = None,
    keep_common: bool = False,
    source_key: str | None = None,
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    **options: Any,
) -> Summary:
    """Joins the splits of `sources` by name, in the order given, into one dataset. Raises RldsModError.

    The parameters and `options` are the flags of `rlds-mod merge`, by the same names.
    """
    if isinstance(sources, str | os.PathLike):
        raise RldsModError(f"sources must be a list of datasets, not the one path {sources}.")
    run_options = Options(output_name=output_name, **options)

    def plan(console: Console) -> Job:
        from rlds_dataset_mod.jobs.merge import MergeRequest, plan_merge

        request = MergeRequest(
            sources=list(sources),
            data_dir=data_dir,
            mods=mods,
            keep_common=keep_common,
            source_key=source_key,
            format_options=FormatOptions(instruction=instruction, bgr_jpeg=bgr_jpeg),
        )
        return plan_merge(request, target_dir, run_options, console)

    return run_or_try(plan, run_options)
