"""What a chain of mods may do to an episode, for a sink that would rather copy than encode."""

from __future__ import annotations

from rlds_dataset_mod.formats.sink import Touched
from rlds_dataset_mod.mods.bases import StepFilter, ValueMod
from rlds_dataset_mod.mods.chain import Chain


def touched_by(chain: Chain) -> Touched:
    edited: dict[str, str] = {}
    for stage in chain.stages:
        renamed = {old.key: new.key for old, new in getattr(stage.mod, "renamed_leaves", ())}
        edited = {renamed.get(key, key): name for key, name in edited.items()}
        if stage.is_fast and isinstance(stage.mod, ValueMod):
            edited = {output.key: stage.name for _, output in stage.mod._targets} | edited
    step_filters = [s.name for s in chain.stages if not s.is_fast or isinstance(s.mod, StepFilter)]
    return Touched(chain.source_keys(), edited, step_filters)
