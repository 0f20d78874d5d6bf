"""Names for the edits that mods leave pending on a frame, so that they can be made when it is read."""

from __future__ import annotations

from functools import partial

from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.mods.bases import ValueMod
from rlds_dataset_mod.mods.chain import Chain


class ChainEdits:
    """A name is a mod's position and the key that it edits, as in "0:steps/observation/image"."""

    def __init__(self, chain: Chain) -> None:
        self._by_name = {
            f"{position}:{leaf.key}": stage.mod._edit(leaf, output)
            for position, stage in enumerate(chain.stages)
            if stage.is_fast and isinstance(stage.mod, ValueMod)
            for leaf, output in stage.mod._targets
        }
        self._names = {_signature(edit): name for name, edit in self._by_name.items()}

    def __getitem__(self, name: str) -> Edit:
        return self._by_name[name]

    def name(self, edit: Edit) -> str | None:
        """None for an edit that is not a ValueMod's, such as one that a format makes."""
        return self._names.get(_signature(edit))


def _signature(edit: Edit) -> object:
    """Equal for the edits that one fitted mod makes to one feature in all episodes."""
    if not isinstance(edit.apply, partial):
        return None
    return id(getattr(edit.apply.func, "__self__", None)), *map(id, edit.apply.args)
