"""The job that joins several datasets into one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats import hdf5
from rlds_dataset_mod.formats.merged import MergeSettings, merge_sources
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.jobs.modify import load_plugins, plan_rewrite
from rlds_dataset_mod.mods.loading.choice import Mods, choose_mods
from rlds_dataset_mod.storage import PathLike


@dataclass(frozen=True, kw_only=True)
class MergeRequest:
    sources: Sequence[PathLike]
    data_dir: PathLike | None = None
    own_mods: Sequence[Mods] = ()  # For each source, if any has mods of its own. They run first.
    mods: Mods | None = None
    keep_common: bool = False
    source_key: str | None = None
    format_options: FormatOptions | None = None


def plan_merge(request: MergeRequest, target_dir: PathLike | None, options: Options, console: Console) -> Job:
    """Checks all that can be checked without doing the work, and says what will be done. Writes nothing."""
    if not (request.sources and all(request.sources)):
        raise RldsModError("Name each dataset to merge by its path, or by its name in --data_dir.")
    if not options.output_name:
        raise RldsModError("Name the merged dataset with --output_name.")
    if request.source_key == "":
        raise RldsModError("--source_key is empty. Name a key, or leave the flag out.")
    plugins = load_plugins(target_dir, options)
    own = [choose_mods(mods) for mods in request.own_mods or [()] * len(request.sources)]
    chosen = [*(item for mods in own for item in mods), *choose_mods(request.mods)]
    sources = [open_source(path, request.data_dir, request.format_options) for path in request.sources]
    _refuse_unused_flags(sources, request.format_options or FormatOptions())
    seen = set()
    for source, mods in zip(sources, own, strict=True):
        place = source.folder.canonical(), str(source.identity()), str([mod.identity() for mod in mods])
        if place in seen:
            console.warn(f"{source.folder} is named more than once, so its episodes are repeated.")
        seen.add(place)
    settings = MergeSettings(list(map(len, own)), request.keep_common, request.source_key)
    merged = merge_sources(sources, options.output_name, settings)
    return plan_rewrite(merged, target_dir, chosen, plugins, options, console)


def _refuse_unused_flags(sources: Sequence[Source], options: FormatOptions) -> None:
    has_hdf5 = any(type(source).__module__.startswith(hdf5.__name__) for source in sources)
    if not has_hdf5 and (options.bgr_jpeg or options.instruction is not None):
        raise RldsModError("--instruction and --bgr_jpeg apply only to HDF5 sources, and there is none.")
