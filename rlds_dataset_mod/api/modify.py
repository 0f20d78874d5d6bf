"""modify_dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rlds_dataset_mod.api.run import run_or_try
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary

if TYPE_CHECKING:
    from rlds_dataset_mod.engine.job import Job
    from rlds_dataset_mod.storage import PathLike


def modify_dataset(
    dataset: PathLike,
    data_dir: PathLike | None = None,
    target_dir: PathLike | None = None,
    mods: str | Sequence[Any] | None = None,
    **options: Any,
) -> Summary:
    """Applies `mods` in order and writes the result under `target_dir`. Raises RldsModError.

    `mods` is text as for --mods, or a list of names, calls, mod classes and mod instances.
    `options` are the other flags of `rlds-mod modify`, by the same names.
    """
    run_options = Options(**options)

    def plan(console: Console) -> Job:
        from rlds_dataset_mod.jobs.modify import plan_job

        return plan_job(dataset, data_dir, target_dir, mods, run_options, console)

    return run_or_try(plan, run_options)
