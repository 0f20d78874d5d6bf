"""Fits mods to one source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.schema import describe_changes
from rlds_dataset_mod.formats.source import Shard, Source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
from rlds_dataset_mod.mods.loading.choice import ChosenMod


def fit_mods(source: Source, shards: Iterable[Shard], chosen: Sequence[ChosenMod], console: Console) -> Chain:
    schema = source.schema
    if depends_on_image_sizes(chosen):
        schema = with_stored_sizes(source, shards, console.warn)
    return Chain(chosen, schema, console)


def describe_schema_changes(source: Source, chain: Chain) -> str:
    changes = describe_changes(source.schema, chain.output)
    return "\n  ".join(["Schema changes:", *changes]) if changes else "The schema does not change."
