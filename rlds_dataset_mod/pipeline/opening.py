"""From paths and the names of mods to a Pipeline. It checks what it can, and says what it chose."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from rlds_dataset_mod.console import Console, warnings_sent_to
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.target import stored_identities
from rlds_dataset_mod.engine.workers import import_in_early_workers
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed, require_extra
from rlds_dataset_mod.formats.merged import MergeSettings, merge_sources
from rlds_dataset_mod.formats.registry import open_source, output_folder, refuse_unused_flags
from rlds_dataset_mod.formats.selection import Selection, select_episodes
from rlds_dataset_mod.formats.slices import chosen_ranges
from rlds_dataset_mod.formats.source import DatasetName, Source
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.loading.choice import ChosenMod, Mods, choose_mods
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.pipeline.decide import looks_first
from rlds_dataset_mod.pipeline.earlier_releases import as_begun, with_corrections
from rlds_dataset_mod.pipeline.first_pass import check_group_key
from rlds_dataset_mod.pipeline.fitting import fit_mods
from rlds_dataset_mod.pipeline.holdout import plan_holdout
from rlds_dataset_mod.pipeline.job_identity import job_identity
from rlds_dataset_mod.pipeline.merge import Merge
from rlds_dataset_mod.pipeline.pipeline import Pipeline
from rlds_dataset_mod.pipeline.recipe import ModRecipe
from rlds_dataset_mod.storage import Location, PathLike, locate


def open_pipeline(
    datasets: PathLike | Merge,
    data_dir: PathLike | None = None,
    mods: Mods | None = None,
    options: Options | None = None,
    console: Console | None = None,
    target_dir: PathLike | None = None,
) -> Pipeline:
    """`target_dir` is where a job will write, so that work which an earlier release began there goes on."""
    options, console = options or Options(), console or Console(quiet=True)
    with warnings_sent_to(console.warn):
        plugins = load_plugins(options)
        if isinstance(datasets, Merge):
            own = [choose_mods(mods) for mods in datasets.own_mods or [()] * len(datasets.sources)]
            chosen = [*(item for mods in own for item in mods), *choose_mods(mods)]
            source = _open_merge(datasets, data_dir, own, options, console)
        else:
            chosen, source = choose_mods(mods), open_source(datasets, data_dir, options)
        refuse_unused_flags(source, options)
        return pipeline_over(source, chosen, plugins, options, console, target_dir)


def load_plugins(options: Options) -> list[Plugin]:
    """Runs the plugin files, after the checks that need neither them nor the source."""
    if options.executor == "ray":
        require_extra("ray", "ray", "--executor=ray")
    plugins = [Plugin.read(path) for path in options.plugin]
    for plugin in plugins:
        plugin.load()
    return plugins


def pipeline_over(
    source: Source,
    chosen: Sequence[ChosenMod],
    plugins: list[Plugin],
    options: Options,
    console: Console,
    target_dir: PathLike | None = None,
    selection: Selection | None = None,
) -> Pipeline:
    if not all(mod.is_fast for mod in chosen):
        import_in_early_workers("tensorflow")

    def select(source: Source) -> Selection:
        return select_episodes(
            source, console, options.splits, options.max_episodes, options.allow_missing_shards
        )

    refusals: dict[str, RldsModError] = {}  # By the features that the mods must drop.
    try:
        selected = selection or select(source)
    except RldsModError as error:
        source, lacking = source.without_missing_features()
        if not (lacking and chosen):
            raise
        selected, refusals = select(source), dict.fromkeys(lacking, error)
    holdout = plan_holdout(selected, options)
    if options.seed and not (options.val_fraction or options.shuffle):
        console.warn(
            "--seed has no effect without --shuffle or --val_fraction. "
            "A mod takes a seed of its own, as in limit_episodes(10, seed=1)."
        )
    target = _target(source, options, target_dir)
    # Before any of the mods' code runs, which may change what their classes hold.
    as_stored, chosen, identity = as_begun(
        source,
        chosen,
        lambda source, mods: job_identity(source, selected, mods, plugins, options),
        jobs_begun(source, options, target_dir),
    )
    if as_stored is not source:
        source, selected = as_stored, select(as_stored)
    console.say(
        f"Source: {source.headline(selected.episodes, sum(extent.size for extent in selected.extents))}"
    )
    console.report(source.notes, source.warnings)
    chain = fit_mods(source, selected, chosen, options, console)
    for key in refusals.keys() & chain.output.leaves.keys():
        raise refusals[key]
    member_chains = {chain.for_episode(*extent.span[:2]) for extent in selected.extents}
    identity = with_corrections(identity, member_chains, target, options, console)
    if options.val_by:
        for member_chain in member_chains:
            check_group_key(member_chain, options.val_by)
    if chain.is_sequential:
        _check_sequential(source, chain, options)
    chain.announce(console)
    return Pipeline(
        source=source,
        selection=selected,
        chosen=chosen,
        plugins=plugins,
        recipe=ModRecipe(chain, holdout, options.on_error == "skip"),
        identity=identity,
        options=options,
        console=console,
    )


def output_name(source: Source, options: Options) -> DatasetName:
    return dataclasses.replace(source.name, name=options.output_name or source.name.name)


def jobs_begun(source: Source, options: Options, target_dir: PathLike | None) -> list[Json]:
    target = _target(source, options, target_dir)
    return stored_identities(target) if target else []


def _target(source: Source, options: Options, target_dir: PathLike | None) -> Location | None:
    if not target_dir:
        return None
    return output_folder(output_name(source, options), source, options, locate(target_dir))


def _open_merge(
    merge: Merge,
    data_dir: PathLike | None,
    own: Sequence[list[ChosenMod]],
    options: Options,
    console: Console,
) -> Source:
    if not (merge.sources and all(merge.sources)):
        raise RldsModError("Name each dataset to merge by its path, or by its name in --data_dir.")
    if not options.output_name:
        raise RldsModError("Name the merged dataset with --output_name.")
    if merge.source_key == "":
        raise RldsModError("--source_key is empty. Name a key, or leave the flag out.")
    sources, seen = [open_source(path, data_dir, options) for path in merge.sources], set()
    for source, mods in zip(sources, own, strict=True):
        place = source.folder.canonical(), str(source.identity()), str([mod.identity() for mod in mods])
        if place in seen:
            console.warn(f"{source.folder} is named more than once, so its episodes are repeated.")
        seen.add(place)
    settings = MergeSettings(list(map(len, own)), merge.keep_common, merge.source_key)
    return merge_sources(sources, options.output_name, settings)


def _check_sequential(source: Source, chain: Chain, options: Options) -> None:
    """Refuses what would break up a split, or needs to know what became of each of its episodes."""
    gaps = [f"several slices of {s}" for s, r in chosen_ranges(source, options.splits).items() if len(r) > 1]
    if conflicts := [*gaps, *["--shuffle"] * options.shuffle]:
        raise RldsModError(
            f"A mod must see each split in order, so it cannot share a run with {listed(conflicts)}. "
            "Use two runs, one on the output of the other."
        )
    for position, stage in enumerate(chain.stages):
        flags = [f"--{flag}" for flag in ("dropped", "val_by", "stable_val") if getattr(options, flag)]
        later = [other.name for other in chain.stages[position:] if looks_first(other)]
        if stage.sees_whole_split and (flags or later):
            raise RldsModError(
                f"{listed([*flags, *later])} cannot tell which episodes {stage.name} drops, because it gets "
                "the whole split. Use two runs, one on the output of the other."
            )
