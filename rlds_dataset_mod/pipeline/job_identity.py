"""What makes two rewrites the same job. A key is there only when it is set, so stored jobs still match."""

from __future__ import annotations

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.merged import members_of
from rlds_dataset_mod.formats.selection import Selection
from rlds_dataset_mod.formats.slices import slices_in
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.mods.loading.plugins import Plugin

# What a job's identity has besides its pipeline's.
OF_THE_SINK = ("output", "sequential", "fps")
# What only its source can tell: the features that 0.2.0 treated differently, and what a run stated of it.
CORRECTED, SOURCE_MEANING = "corrected", "source_meaning"


def job_identity(
    source: Source, selection: Selection, mods: list[Json], plugins: list[Plugin], options: Options
) -> Json:
    meanings = [(member.source.provenance or {}).get("meaning") for member in members_of(source)]
    identity = {
        "source": source.identity(),
        SOURCE_MEANING: any(meanings) and {f"{n}": stated or {} for n, stated in enumerate(meanings, 1)},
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
        "val_by": options.val_by,
        "stable_val": options.stable_val,
        "robot": options.robot,
        "names": list(options.names),
        "roles": list(options.roles),
        "shuffle": options.shuffle,
        "seed": (options.val_fraction or options.shuffle) and options.seed,
    }
    return {key: value for key, value in identity.items() if value}
