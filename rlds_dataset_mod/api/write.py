"""write_dataset."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from rlds_dataset_mod.api.run import Files, Texts, run_or_try
from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import Summary
from rlds_dataset_mod.errors import RldsModError

if TYPE_CHECKING:
    from rlds_dataset_mod.jobs.rewrite import Rewrite
    from rlds_dataset_mod.mods.loading.choice import Mods
    from rlds_dataset_mod.storage import PathLike


def write_dataset(
    episodes: Iterable[object] | Mapping[str, Iterable[object]],
    target_dir: PathLike | None,
    name: str,
    *,
    load: Callable[[Any], Mapping[str, Any]] | None = None,
    features: Mapping[str, object] | None = None,
    mods: Mods | None = None,
    version: str = "1.0.0",
    description: str | None = None,
    to: str = "rlds",
    fps: float | None = None,
    video: str | None = None,
    robot: str | None = None,
    names: Texts = (),
    roles: Texts = (),
    plugin: Files = (),
    splits: Texts = (),
    max_episodes: int | None = None,
    output_name: str | None = None,
    val_fraction: float | None = None,
    val_by: str | None = None,
    stable_val: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    dropped: PathLike | None = None,
    overwrite: bool = False,
    on_error: Literal["fail", "skip"] = "fail",
    allow_missing_shards: bool = False,
    dry_run: bool = False,
    preview: PathLike | None = None,
    n_workers: int | None = None,
    max_episodes_in_memory: int = 100,
    devices: str | int | Sequence[str | int] = (),
    executor: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    num_jobs: int = 1,
    job_index: int | None = None,
    quiet: bool = False,
) -> Summary:
    """Writes `episodes` as the dataset `name` under `target_dir`. Raises RldsModError.

    An episode is a dict whose "steps" is a list of dicts or a dict of arrays. `episodes` is an iterable of
    them, which becomes the split `train`, or a dict of such iterables by split. With `load`, the iterables
    hold its arguments, such as paths, and workers call it to get each episode.

    The features are inferred from the first episode. `features` overrules that by key, with a dtype, a shape,
    an encoding, a dict of those, or None to leave the key out. The other parameters are the
    flags of `rlds-mod convert`, by the same names.
    """
    run_options = Options.among(locals())
    by_split, threads = _by_split(episodes), run_options.local_workers
    is_stream = load is None and not all(isinstance(given, list | tuple) for given in by_split.values())
    if is_stream:
        run_options = _for_a_stream(run_options)

    def plan(console: Console) -> Rewrite:
        from rlds_dataset_mod.jobs.write import WriteRequest, plan_write

        request = WriteRequest(
            splits=by_split,
            name=name,
            version=version,
            description=description,
            load=load,
            features=features,
            is_stream=is_stream,
        )
        rewrite = plan_write(request, target_dir, mods, run_options, console, threads)
        if not rewrite.job.stream:
            return rewrite
        if run_options.preview:
            from rlds_dataset_mod.reports.trial import write_preview

            write_preview(rewrite, run_options.preview)
        # The stream gives the episodes that were read for planning too.
        return rewrite._replace(job=dataclasses.replace(rewrite.job, spans=[]))

    is_streamed = is_stream and not run_options.dry_run
    return run_or_try(plan, dataclasses.replace(run_options, preview=None) if is_streamed else run_options)


def _by_split(episodes: Any) -> dict[str, Iterable[Any]]:
    if isinstance(episodes, Mapping) and "steps" in episodes:
        raise RldsModError("write_dataset takes a list of episodes; put this one in a list.")
    splits = episodes if isinstance(episodes, Mapping) else {"train": episodes}
    for split, given in splits.items():
        is_iterable = isinstance(given, Iterable) or hasattr(given, "__getitem__")
        if not is_iterable or isinstance(given, str | bytes | os.PathLike | Mapping):
            raise RldsModError(
                f"Split {split} must be a list or iterator of episodes or paths, not {type(given).__name__}."
            )
    # A set has another order in each process.
    return {
        str(split): sorted(given, key=str) if isinstance(given, set | frozenset) else given
        for split, given in splits.items()
    }


def _for_a_stream(options: Options) -> Options:
    from rlds_dataset_mod.jobs.write_stream import refuse_for_iterator

    for option in ("val_fraction", "shuffle", "executor", "num_jobs", "devices"):
        if getattr(options, option) != getattr(Options(), option):
            refuse_for_iterator(option)
    if options.dropped and options.dry_run:
        refuse_for_iterator("dropped with dry_run")
    if any("[" in split for split in options.splits):
        refuse_for_iterator("A slice of a split")
    return dataclasses.replace(options, n_workers=1)
