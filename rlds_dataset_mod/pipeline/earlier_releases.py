"""Only for jobs that an earlier release began, which end with the methods they began with or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.provenance import read_provenance
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.mods.chain import Chain
from rlds_dataset_mod.mods.first_release import as_in_first_release, identity_in_first_release
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.second_release import corrected_keys
from rlds_dataset_mod.pipeline.job_identity import CORRECTED, OF_THE_SINK
from rlds_dataset_mod.storage import Location


def as_begun(
    source: Source,
    chosen: Sequence[ChosenMod],
    identity_of: Callable[[Source, list[Json]], Json],
    begun: Sequence[Json],
) -> tuple[Source, Sequence[ChosenMod], Json]:
    """The source, the mods and their identity: today's, unless `begun` holds an earlier release's."""
    mods = [mod.identity() for mod in chosen]
    identity = identity_of(source, mods)
    stored = [_without(job, CORRECTED, *OF_THE_SINK) for job in begun]
    if stored and identity not in stored:
        earlier = source.as_in_earlier_release()
        if (second := identity_of(earlier, mods)) in stored:
            return earlier, chosen, second
        if (first := identity_of(earlier, [identity_in_first_release(mod) for mod in chosen])) in stored:
            return earlier, [as_in_first_release(mod) for mod in chosen], first
    return source, chosen, identity


def with_corrections(
    identity: Json,
    chains: Iterable[Chain],
    target: Location | None,
    options: Options,
    console: Console,
) -> Json:
    """Adds the features that 0.2.0 treated differently, if any. A dataset that it finished stays done."""
    found = (key for chain in chains for stage in chain.stages for key in corrected_keys(stage))
    if not (keys := sorted(set(found))):
        return identity
    if target and not (options.overwrite or options.dry_run):
        staging, finished = Staging(target), None
        cause = f"an earlier release, which treated {listed(keys, 6)} differently"
        if _without(staging.saved_identity() or {}, *OF_THE_SINK) == identity and staging.finished_tasks():
            raise RldsModError(
                f"{staging.folder} holds unfinished work of {cause}, so this release cannot continue it. "
                "Add --overwrite to start again with the corrected method, or finish it with that release."
            )
        with suppress(RldsModError):  # The run itself says what is wrong with the file.
            finished = read_provenance(target)
        if finished and _without(finished["job"], *OF_THE_SINK) == identity:
            console.warn(f"{target} was made by {cause}. Add --overwrite to make it again.")
            return identity
    return identity | {CORRECTED: keys}


def _without(identity: Json, *keys: str) -> Json:
    return {key: value for key, value in identity.items() if key not in keys}


def sink_as_begun(sink: Sink, identity_of: Callable[[Sink], Json], begun: Sequence[Json]) -> Sink:
    earlier = sink.as_in_earlier_release() if begun and identity_of(sink) not in begun else None
    return earlier if earlier and identity_of(earlier) in begun else sink
