"""convert_dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.api.run import run_or_try
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.formats.options import FormatOptions

if TYPE_CHECKING:
    from rlds_dataset_mod.engine.job import Job
    from rlds_dataset_mod.storage import PathLike


def convert_dataset(
    source: PathLike,
    target_dir: PathLike | None = None,
    to: str = "rlds",
    mods: str | Sequence[Any] | None = None,
    *,
    fps: float | None = None,
    video: str | None = None,
    instruction: str | None = None,
    bgr_jpeg: bool = False,
    **options: Any,
) -> Summary:
    """Writes `source`, whose format is told from its files, in the format `to`. Raises RldsModError.

    The parameters and `options` are the flags of `rlds-mod convert`, by the same names.
    """
    run_options = Options(**options)
    format_options = FormatOptions(to=to, fps=fps, video=video, instruction=instruction, bgr_jpeg=bgr_jpeg)

    def plan(console: Console) -> Job:
        from rlds_dataset_mod.jobs.modify import plan_job

        return plan_job(source, None, target_dir, mods, run_options, console, format_options)

    return run_or_try(plan, run_options)
