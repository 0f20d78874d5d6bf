"""The main job: from a dataset and a list of mods to a Job, and on to its end."""

from __future__ import annotations

import dataclasses
from typing import Any

from rlds_dataset_mod.console import Console, counted, format_bytes
from rlds_dataset_mod.datasets.folder import PathLike
from rlds_dataset_mod.datasets.leaf import Json
from rlds_dataset_mod.datasets.metadata import lasting_info, side_files
from rlds_dataset_mod.datasets.schema import describe_changes
from rlds_dataset_mod.datasets.source import Source, open_source
from rlds_dataset_mod.datasets.stored_sizes import with_stored_sizes
from rlds_dataset_mod.errors import RldsModError, listed, require_extra
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
from rlds_dataset_mod.mods.choice import ChosenMod, Mods, choose_mods
from rlds_dataset_mod.mods.fingerprint import forgiving_own_changes
from rlds_dataset_mod.mods.plugins import Plugin
from rlds_dataset_mod.mods.registry import TFDS_MOD_FUNCTIONS
from rlds_dataset_mod.pipeline.job import Job
from rlds_dataset_mod.pipeline.mod_recipe import TRAIN, VALIDATION, Holdout, ModRecipe
from rlds_dataset_mod.pipeline.options import Options
from rlds_dataset_mod.pipeline.plan import plan_spans
from rlds_dataset_mod.pipeline.run import run_job
from rlds_dataset_mod.pipeline.selection import Selection, select_episodes
from rlds_dataset_mod.pipeline.shipping import Parcel
from rlds_dataset_mod.pipeline.summary import Summary
from rlds_dataset_mod.pipeline.target import refuse_overlap
from rlds_dataset_mod.storage import locate


@forgiving_own_changes()
def modify_dataset(
    dataset: PathLike,
    data_dir: PathLike | None = None,
    target_dir: PathLike | None = None,
    mods: Mods | None = None,
    **options: Any,
) -> Summary:
    """Applies `mods` in order and writes the result under `target_dir`. Raises RldsModError.

    `mods` is text as for --mods, or a list of names, calls, mod classes and mod instances.
    `options` are the other flags of `rlds-mod modify`, by the same names.
    """
    run_options = Options(**options)
    console = Console(run_options.quiet)
    job = plan_job(dataset, data_dir, target_dir, mods, run_options, console)
    if run_options.preview or run_options.dry_run:
        from rlds_dataset_mod.pipeline import trial

        if run_options.preview:
            trial.write_preview(job, run_options.preview, console)
        if run_options.dry_run:
            return trial.dry_run(job, run_options, console)
    return run_job(job, run_options, console)


def plan_job(
    dataset: PathLike,
    data_dir: PathLike | None,
    target_dir: PathLike | None,
    mods: Mods | None,
    options: Options,
    console: Console,
) -> Job:
    """Checks all that can be checked without doing the work, and says what will be done. Writes nothing."""
    if not dataset:
        raise RldsModError("Name the source with --dataset.")
    if not target_dir and not options.dry_run:
        raise RldsModError("Say where the new dataset goes with --target_dir.")
    if options.executor == "ray":
        require_extra("ray", "ray", "--executor=ray")
    plugins = [Plugin.read(path) for path in options.plugin]
    for plugin in plugins:
        plugin.load()
    chosen = choose_mods(mods)
    if not chosen and not (
        options.splits or options.max_episodes or options.val_fraction or options.output_name
    ):
        raise RldsModError(f"Name at least one mod with --mods. The mods are: {listed(TFDS_MOD_FUNCTIONS)}.")
    # Before any of the mods' code runs, which may change what their classes hold.
    mod_identities = [mod.identity() for mod in chosen]

    source = open_source(dataset, data_dir)
    name = dataclasses.replace(source.name, name=options.output_name or source.name.name)
    if target_dir:
        refuse_overlap(source, name.under(locate(target_dir)))
    selection = select_episodes(source, options, console)
    holdout = _holdout(selection, options)
    episodes = sum(extent.span.stop - extent.span.start for extent in selection.extents)
    size = format_bytes(sum(extent.size for extent in selection.extents))
    console.say(f"Source: {source.folder} ({counted(episodes, 'episode')}, {size})")

    schema = source.schema
    if depends_on_image_sizes(chosen):
        shards = (shard for shards in selection.shards.values() for shard in shards)
        schema = with_stored_sizes(schema, shards, console.warn)
    chain = Chain(chosen, schema, console)
    _announce(source, chain, chosen, console)
    return Job(
        name=name,
        target_dir=locate(target_dir or "."),
        info={**lasting_info(source.info, chain.output), "name": options.output_name or source.info["name"]},
        schema=chain.output,
        splits=[*selection.shards, *([VALIDATION] if options.val_fraction else [])],
        identity=_identity(source, selection, mod_identities, plugins, options),
        spans=plan_spans(selection.extents),
        recipe=Parcel(
            ModRecipe(chain, holdout, options.on_error == "skip"), [c.mod for c in chosen], plugins
        ),
        source=source,
        shards=selection.shards,
        mods=[
            {**identity, "parameters": mod.parameters(with_defaults=True)}
            for mod, identity in zip(chosen, mod_identities, strict=True)
        ],
        report=chain.report,
    )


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
        "source": {
            "name": source.info["name"],
            "version": source.info["version"],
            "metadata": source.metadata_digest,
        },
        "splits": list(selection.shards),
        "missing_shards": selection.left_out,
    }
    return {key: value for key, value in identity.items() if value} | request_identity(mods, plugins, options)


def request_identity(mods: list[Json], plugins: list[Plugin], options: Options) -> Json:
    """The part of a job's identity that is known without its source."""
    identity = {
        "mods": mods,
        "plugins": [plugin.digest for plugin in plugins],
        "max_episodes": options.max_episodes,
        "output_name": options.output_name,
        "val_fraction": options.val_fraction,
        "seed": options.val_fraction and options.seed,
    }
    return {key: value for key, value in identity.items() if value}


def _announce(source: Source, chain: Chain, chosen: list[ChosenMod], console: Console) -> None:
    changes = describe_changes(source.schema, chain.output)
    console.say("\n  ".join(["Schema changes:", *changes]) if changes else "The schema does not change.")
    if slow := [mod.name for mod in chosen if not mod.is_fast]:
        console.say(
            f"Taking the slow path (TensorFlow) for {listed(slow)}, "
            "which has its own mod_features or mod_dataset."
        )
    else:
        console.say("Taking the fast path.")
    if left := [name for name, is_copied in side_files(source).items() if not is_copied]:
        console.warn(f"folders and very large files beside the shards are not copied: {listed(left)}.")
    if source.info.get("disableShuffling") and chain.output.is_rlds:
        console.say("The output keeps the order, but not the flag disableShuffling, which dlimp cannot read.")
