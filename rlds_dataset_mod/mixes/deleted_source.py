"""Recognises a finished dataset after its source was deleted, as people do to make room for the next."""

from __future__ import annotations

from contextlib import suppress

from rlds_dataset_mod.engine.differences import describe_differences
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.summary import summary_of
from rlds_dataset_mod.engine.target import incompleteness
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.merged import MergeSettings
from rlds_dataset_mod.formats.options import RLDS, SAME
from rlds_dataset_mod.formats.registry import open_source
from rlds_dataset_mod.formats.slices import split_terms
from rlds_dataset_mod.mixes.entry import MergeEntry, MixEntry
from rlds_dataset_mod.mixes.outcome import Outcome
from rlds_dataset_mod.mods.first_release import identity_in_first_release
from rlds_dataset_mod.mods.loading.choice import choose_mods
from rlds_dataset_mod.mods.loading.plugins import Plugin
from rlds_dataset_mod.pipeline.job_identity import CORRECTED, OF_THE_SINK, SOURCE_MEANING, request_identity
from rlds_dataset_mod.storage import Location


def finished_without_source(
    entry: MixEntry, target_dir: Location, options: Options, why_not_planned: RldsModError
) -> Outcome | None:
    """None if the sources are all there, or there is no output of ours.

    It is the engine's check for a finished job, less what only the source can tell.
    """
    folder = entry.output(target_dir) if options.to == RLDS else target_dir / entry.name_in_target
    faults: list[str] = []
    try:
        output = open_source(folder, on_fault=faults.append)
    except RldsModError:
        return None
    target, provenance = output.folder, output.provenance
    if provenance is None or all(map(_source_is_whole, entry.inputs)):
        return None
    made = _made(provenance, options)
    asked = _asked(entry, made, options)
    if options.to != SAME:
        made["to"], asked["to"] = output.written_as, options.to
    if options.fps:
        made["fps"], asked["fps"] = output.schema.fps, options.fps
    flaw = (
        f"it was made differently:\n{describe_differences(made, asked)}"
        if made != asked
        else f"it is damaged: {faults[0]}"
        if faults
        else incompleteness(target, provenance, (), options)
    )
    if flaw:
        raise RldsModError(f"{why_not_planned}\n{target} is there, but {flaw}")
    return Outcome.of(entry, summary_of(provenance, "already_done", str(target)), "source gone")


def _made(provenance: Json, options: Options) -> Json:
    """The stored identity, with its sources' names in place of their metadata."""
    made, source = dict(provenance["job"]), provenance["source"]
    for key in (*OF_THE_SINK, CORRECTED, SOURCE_MEANING):  # They follow from the rest and from the source.
        made.pop(key, None)
    if options.allow_missing_shards:
        made.pop("missing_shards", None)
    if "merged" in source:
        made["merge"] = {k: v for k, v in made["source"].items() if k not in ("merged", "labels")}
    names = (found.get("name", "") for found in source.get("merged", [source]))
    made["source"] = " + ".join(name.partition(":")[0].partition("/")[0] for name in names)
    made["splits"] = sorted(made.get("splits", ()))
    return made


def _asked(entry: MixEntry, made: Json, options: Options) -> Json:
    own = [choose_mods(member.mods) for member in entry.members] if isinstance(entry, MergeEntry) else []
    chosen = [*(mod for mods in own for mod in mods), *choose_mods(entry.mods)]
    mods = [identity_in_first_release(mod) for mod in chosen]
    if mods != made.get("mods"):
        mods = [mod.identity() for mod in chosen]
    asked = request_identity(mods, [Plugin.read(path) for path in options.plugin], options)
    if isinstance(entry, MergeEntry):
        asked["merge"] = MergeSettings(list(map(len, own)), entry.keep_common, entry.source_key).identity()
    asked["source"] = " + ".join(read.name for read in entry.inputs)
    # Only the source could say whether the stored splits were all of its splits.
    asked["splits"] = sorted({name for name, _ in split_terms(options.splits)} - {"all"}) or made["splits"]
    return asked


def _source_is_whole(entry: MixEntry) -> bool:
    with suppress(RldsModError):
        splits = open_source(entry.source).splits
        return all(shard.size is not None for shards in splits.values() for shard in shards)
    return False
