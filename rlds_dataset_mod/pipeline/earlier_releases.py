"""Only for jobs that an earlier release began, which must end with the methods they began with."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.sink import Sink
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.mods.first_release import as_in_first_release, identity_in_first_release
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.pipeline.job_identity import OF_THE_SINK


def as_begun(
    source: Source,
    chosen: Sequence[ChosenMod],
    identity_of: Callable[[Source, list[Json]], Json],
    begun: Sequence[Json],
) -> tuple[Source, Sequence[ChosenMod], Json]:
    """The source, the mods and their identity: today's, unless `begun` holds an earlier release's."""
    mods = [mod.identity() for mod in chosen]
    identity = identity_of(source, mods)
    stored = [{key: value for key, value in job.items() if key not in OF_THE_SINK} for job in begun]
    if stored and identity not in stored:
        earlier = source.as_in_earlier_release()
        if (second := identity_of(earlier, mods)) in stored:
            return earlier, chosen, second
        if (first := identity_of(earlier, [identity_in_first_release(mod) for mod in chosen])) in stored:
            return earlier, [as_in_first_release(mod) for mod in chosen], first
    return source, chosen, identity


def sink_as_begun(sink: Sink, identity_of: Callable[[Sink], Json], begun: Sequence[Json]) -> Sink:
    earlier = sink.as_in_earlier_release() if begun and identity_of(sink) not in begun else None
    return earlier if earlier and identity_of(earlier) in begun else sink
