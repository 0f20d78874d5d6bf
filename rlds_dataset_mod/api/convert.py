"""convert_dataset."""

from __future__ import annotations

from collections.abc import Sequence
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
    if not source:
        raise RldsModError("Name the dataset or the files to convert.")
    run_options = Options(**options)
    format_options = FormatOptions(to=to, fps=fps, video=video, instruction=instruction, bgr_jpeg=bgr_jpeg)

    def plan(console: Console) -> Job:
        from rlds_dataset_mod.jobs.modify import plan_job

        job = plan_job(source, None, target_dir, mods, run_options, console, format_options)
        _refuse_unfit_flags(job, format_options)
        return job

    return run_or_try(plan, run_options)


def _refuse_unfit_flags(job: Job, options: FormatOptions) -> None:
    """For those flags that can be judged only once the source's format and the mods are known."""
    from rlds_dataset_mod.formats import hdf5

    is_hdf5 = type(job.source).__module__.startswith(hdf5.__name__)
    if options.bgr_jpeg and not is_hdf5:
        raise RldsModError(
            "--bgr_jpeg applies only to HDF5 sources. For others, use the mod flip_image_channels."
        )
    for flag in ("instruction", "fps"):
        if getattr(options, flag) is not None and not is_hdf5 and options.to == "rlds":
            raise RldsModError(f"--{flag} applies only to HDF5 sources and to LeRobot output.")
    if options.to != "rlds" and options.fps is None and any(m["name"] == "subsample_steps" for m in job.mods):
        raise RldsModError(
            "subsample_steps changes the number of steps a second. Give the new one with --fps."
        )
