"""The main job: from a dataset and a list of mods to a Job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from rlds_dataset_mod.console import Console, counted, format_bytes
from rlds_dataset_mod.engine.job import Job
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.plan import plan_spans, whole_splits
from rlds_dataset_mod.engine.target import refuse_overlap, stored_identities
from rlds_dataset_mod.engine.workers import import_in_early_workers
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.schema import describe_changes
from rlds_dataset_mod.errors import RldsModError, listed, require_extra
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.registry import make_sink, open_source
from rlds_dataset_mod.formats.selection import Selection, select_episodes
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.slices import slices_in
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.jobs.holdout import TRAIN, VALIDATION, Holdout
from rlds_dataset_mod.jobs.mod_recipe import ModRecipe
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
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
    if not (
        chosen
        or format_options
        or options.splits
        or options.max_episodes
        or options.val_fraction
        or options.output_name
    ):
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
    if any(b"import tensorflow" in plugin.source for plugin in plugins):
        import_in_early_workers("tensorflow")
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
    holdout = _holdout(selection, options)

    # Before any of the mods' code runs, which may change what their classes hold.
    identity = _identity(source, selection, [mod.identity() for mod in chosen], plugins, options)
    first = identity | request_identity([mod.identity_in_first_release() for mod in chosen], plugins, options)
    if first != identity and target_dir and first in stored_identities(name.under(target_folder)):
        identity, chosen = first, [mod.as_in_first_release() for mod in chosen]

    episodes = sum(extent.span.stop - extent.span.start for extent in selection.extents)
    size = format_bytes(sum(extent.size for extent in selection.extents))
    console.say(f"Source: {source.folder} ({counted(episodes, 'episode')}, {size})")
    _tell(source, console)
    schema = source.schema
    if depends_on_image_sizes(chosen):
        shards = (shard for shards in selection.shards.values() for shard in shards)
        schema = with_stored_sizes(source, shards, console.warn)
    chain = Chain(chosen, schema, console)
    renamed = dataclasses.replace(
        source, info={**source.info, "name": options.output_name or source.info["name"]}
    )
    sink = make_sink(name, renamed, chain.output, format_options or FormatOptions())
    if target_dir:
        refuse_overlap(source, sink.location(target_folder))
    changes = describe_changes(source.schema, chain.output)
    console.say("\n  ".join(["Schema changes:", *changes]) if changes else "The schema does not change.")
    chain.announce(console)
    _tell(sink, console)
    settings = {"output": sink.identity(), "sequential": chain.is_sequential}
    return Job(
        target=sink.location(target_folder),
        sink=sink,
        splits=[*selection.shards, *([VALIDATION] if options.val_fraction else [])],
        identity=identity | {key: value for key, value in settings.items() if value},
        spans=(whole_splits if chain.is_sequential else plan_spans)(selection.extents),
        recipe=Shippable(
            ModRecipe(chain, holdout, options.on_error == "skip"), [c.mod for c in chosen], plugins
        ),
        source=source,
        shards=selection.shards,
        mods=[
            {**of_mod, "parameters": mod.parameters(with_defaults=True)}
            for mod, of_mod in zip(chosen, identity.get("mods", ()), strict=True)
        ],
        report=chain.report,
    )


def _tell(speaker: Source | Sink, console: Console) -> None:
    for note in speaker.notes:
        console.say(note)
    for warning in speaker.warnings:
        console.warn(warning)


def _holdout(selection: Selection, options: Options) -> Holdout:
    if options.val_fraction is None:
        return Holdout()
    if VALIDATION in selection.shards:
        raise RldsModError(
            f"--val_fraction makes a split {VALIDATION}, and the source has one. "
            f"Leave that out with --splits={TRAIN}."
        )
    indexes = selection.indexes(TRAIN)
    if len(indexes) < 2:
        raise RldsModError(f"--val_fraction needs a split {TRAIN} of at least 2 episodes.")
    return Holdout.of(indexes, options.val_fraction, options.seed)


def _identity(
    source: Source, selection: Selection, mods: list[Json], plugins: list[Plugin], options: Options
) -> Json:
    identity = {
        "source": source.identity(),
        "splits": list(selection.shards),
        "missing_shards": selection.left_out,
    }
    return {key: value for key, value in identity.items() if value} | request_identity(mods, plugins, options)


def request_identity(mods: list[Json], plugins: list[Plugin], options: Options) -> Json:
    """The part of a job's identity that is known without its source."""
    identity = {
        "mods": mods,
        "plugins": [plugin.digest for plugin in plugins],
        "slices": slices_in(options.splits),
        "max_episodes": options.max_episodes,
        "output_name": options.output_name,
        "val_fraction": options.val_fraction,
        "seed": options.val_fraction and options.seed,
    }
    return {key: value for key, value in identity.items() if value}
