"""The main job: from a dataset and a list of mods to a Job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import plan_spans, whole_splits
from rlds_dataset_mod.engine.target import refuse_overlap, stored_identities
from rlds_dataset_mod.engine.workers import import_in_early_workers
from rlds_dataset_mod.errors import RldsModError, listed, require_extra
from rlds_dataset_mod.formats.merged import MergedSource
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.registry import make_sink, open_source
from rlds_dataset_mod.formats.selection import Selection, select_episodes
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.slices import chosen_ranges
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.jobs.decide import Decider, reasons_to_look_first
from rlds_dataset_mod.jobs.dropped import dropped_file, write_dropped
from rlds_dataset_mod.jobs.first_pass import check_group_key
from rlds_dataset_mod.jobs.fitting import describe_schema_changes, fit_mods
from rlds_dataset_mod.jobs.holdout import VALIDATION, Holdout, plan_holdout
from rlds_dataset_mod.jobs.identity import job_identity, request_identity
from rlds_dataset_mod.jobs.merged_chain import MergeRecipe, fit_to_members
from rlds_dataset_mod.jobs.mod_recipe import ModRecipe
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.deciding import fitted_to_splits, with_new_decisions
from rlds_dataset_mod.mods.loading.choice import ChosenMod, Mods, choose_mods
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.mods.loading.shipping import Shippable
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.storage import PathLike, locate


def plan_job(
    dataset: PathLike,
    data_dir: PathLike | None,
    target_dir: PathLike | None,
    mods: Mods | None,
    options: Options,
    console: Console,
    format_options: FormatOptions | None = None,
) -> Job:
    """Checks all that can be checked without doing the work, and says what will be done. Writes nothing.

    `format_options` make it a conversion, which needs no mods.
    """
    if not dataset:
        raise RldsModError("Name the source with --dataset.")
    plugins = load_plugins(target_dir, options)
    chosen = choose_mods(mods)
    flags = (options.splits, options.max_episodes, options.val_fraction, options.shuffle, options.output_name)
    if not (chosen or format_options or any(flags)):
        raise RldsModError(f"Name at least one mod with --mods. The mods are: {listed(TFDS_MOD_FUNCTIONS)}.")
    source = open_source(dataset, data_dir, format_options)
    return plan_rewrite(source, target_dir, chosen, plugins, options, console, format_options)


def load_plugins(target_dir: PathLike | None, options: Options) -> list[Plugin]:
    """Runs the plugin files, after the checks that need neither them nor the source."""
    if not target_dir and not options.dry_run:
        raise RldsModError("Say where the new dataset goes with --target_dir.")
    if options.executor == "ray":
        require_extra("ray", "ray", "--executor=ray")
    plugins = [Plugin.read(path) for path in options.plugin]
    for plugin in plugins:
        plugin.load()
    return plugins


def plan_rewrite(
    source: Source,
    target_dir: PathLike | None,
    chosen: Sequence[ChosenMod],
    plugins: list[Plugin],
    options: Options,
    console: Console,
    format_options: FormatOptions | None = None,
) -> Job:
    """The job that passes an open source through mods into a sink."""
    if not all(mod.is_fast for mod in chosen):
        import_in_early_workers("tensorflow")
    name = dataclasses.replace(source.name, name=options.output_name or source.name.name)
    target_folder = locate(target_dir or ".")
    selection = select_episodes(
        source, console, options.splits, options.max_episodes, options.allow_missing_shards
    )
    holdout = plan_holdout(selection, options)
    if options.seed and not (options.val_fraction or options.shuffle):
        console.warn(
            "--seed has no effect without --shuffle or --val_fraction. "
            "A mod takes a seed of its own, as in limit_episodes(10, seed=1)."
        )

    # Before any of the mods' code runs, which may change what their classes hold.
    identity = job_identity(source, selection, [mod.identity() for mod in chosen], plugins, options)
    first = identity | request_identity([mod.identity_in_first_release() for mod in chosen], plugins, options)
    if first != identity and target_dir and first in stored_identities(name.under(target_folder)):
        identity, chosen = first, [mod.as_in_first_release() for mod in chosen]

    episodes = sum(extent.span.stop - extent.span.start for extent in selection.extents)
    console.say(f"Source: {source.headline(episodes, sum(extent.size for extent in selection.extents))}")
    _tell(source, console)
    chosen = with_new_decisions(chosen)
    recipe = _recipe(source, selection, chosen, holdout, options, console)
    chain, first_pass_for = recipe.chain, reasons_to_look_first(chosen, options)
    if chain.is_sequential:
        _check_sequential(source, chain, first_pass_for, options)
    renamed = dataclasses.replace(
        source, info={**source.info, "name": options.output_name or source.info["name"]}
    )
    sink = make_sink(name, renamed, chain.output, format_options or FormatOptions())
    if target_dir:
        refuse_overlap(source, sink.location(target_folder))
    chain.announce(console)
    _tell(sink, console)
    settings = {"output": sink.identity(), "sequential": chain.is_sequential}
    spans = (whole_splits if chain.is_sequential else plan_spans)(selection.extents)
    job = Job(
        target=sink.location(target_folder),
        sink=sink,
        splits=[*selection.shards, *([VALIDATION] if options.val_fraction else [])],
        identity=identity | {key: value for key, value in settings.items() if value},
        spans=source.cut_between_members(spans) if isinstance(source, MergedSource) else spans,
        recipe=Shippable(recipe, [c.mod for c in chosen], plugins),
        source=source,
        shards=selection.shards,
        mods=[
            {**of_mod, "parameters": mod.parameters(with_defaults=True)}
            for mod, of_mod in zip(chosen, identity.get("mods", ()), strict=True)
        ],
        report=chain.report,
    )
    if options.dropped:
        write_table = partial(write_dropped, dropped_file(options.dropped, job), job, console)
        job = dataclasses.replace(job, before_publishing=write_table)
    if first_pass_for:
        job = dataclasses.replace(job, decide=Decider(job, recipe, chosen, plugins, options, console))
    return job


def _recipe(
    source: Source,
    selection: Selection,
    chosen: Sequence[ChosenMod],
    holdout: Holdout,
    options: Options,
    console: Console,
) -> ModRecipe:
    shards = [shard for shards in selection.shards.values() for shard in shards]
    recipe: ModRecipe
    if isinstance(source, MergedSource):
        merged = fit_to_members(source, shards, list(selection.shards), chosen, console)
        recipe, chains = MergeRecipe(merged, holdout, options.on_error == "skip"), merged.chains
    else:
        chain = fit_mods(source, shards, fitted_to_splits(chosen, source, selection.shards), console)
        console.say(describe_schema_changes(source, chain))
        recipe, chains = ModRecipe(chain, holdout, options.on_error == "skip"), [chain]
    if options.val_by:
        for chain in chains:
            check_group_key(chain, options.val_by)
    return recipe


def _check_sequential(source: Source, chain: Chain, first_pass_for: Sequence[str], options: Options) -> None:
    if options.dropped and (streamed := [stage.name for stage in chain.stages if stage.sees_whole_split]):
        raise RldsModError(
            f"--dropped cannot tell which episodes {streamed[0]} drops, because it gets the whole split."
        )
    gaps = [f"several slices of {s}" for s, r in chosen_ranges(source, options.splits).items() if len(r) > 1]
    if conflicts := [*first_pass_for, *gaps]:
        raise RldsModError(
            f"A mod must see each split in order, so it cannot share a run with {listed(conflicts)}. "
            "Use two runs, one on the output of the other."
        )


def _tell(speaker: Source | Sink, console: Console) -> None:
    for note in speaker.notes:
        console.say(note)
    for warning in speaker.warnings:
        console.warn(warning)
