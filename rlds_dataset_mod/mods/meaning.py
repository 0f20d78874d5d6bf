"""What is still known of the rate and of the names of dimensions after a user's mod."""

from __future__ import annotations

from collections.abc import Callable

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.roles import with_guessed_roles
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.mods.bases import EpisodeMod, StepFilter, ValueMod
from rlds_dataset_mod.mods.loading.ownership import is_ours


def meaning_after(
    mod: object,
    is_fast: bool,
    before: Schema,
    after: Schema,
    warn: Callable[[str], None],
    rate_is_given: bool,
) -> Schema:
    """`after`, less what `mod` may have outdated without saying so. Built-in mods always say."""
    may_change_rate = not is_fast or (isinstance(mod, StepFilter) and not is_ours(mod.keep_steps))
    if may_change_rate and after.fps and after.fps == before.fps and not getattr(mod, "KEEPS_RATE", False):
        if not rate_is_given:
            warn(
                f"it may drop steps, so the rate of {after.fps:g} steps a second is no longer certain. If "
                "the rate stays, set KEEPS_RATE = True on its class; otherwise give the new one with --fps."
            )
        after = after.with_meaning(fps=None, assumed_fps=after.fps)
    if not getattr(mod, "KEEPS_NAMES", False):
        inherited = {leaf.names for leaf in before.leaves.values() if leaf.names}
        edited = _edited_leaves(mod, after) if is_fast else list(after.leaves.values())
        if doubted := [leaf for leaf in edited if leaf.names in inherited]:
            warn(
                f"it may edit {listed(leaf.key for leaf in doubted)}, so the names of those dimensions are "
                "dropped. If each dimension keeps its place and meaning, set KEEPS_NAMES = True on its class."
            )
            after = after.replace(*(leaf.replace(names=None) for leaf in doubted))
    return with_guessed_roles(after)


def _edited_leaves(mod: object, after: Schema) -> list[Leaf]:
    """Those that the user's code may write to."""
    if isinstance(mod, ValueMod) and not is_ours(getattr(mod, "apply_batch", mod.apply)):
        return [output for _, output in mod._targets]
    if isinstance(mod, EpisodeMod) and not is_ours(mod.edit):
        return list(after.leaves.values())
    return []
