"""The base of the mods that edit pictures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import get_args

from rlds_dataset_mod.episodes.cell import Edit
from rlds_dataset_mod.episodes.leaf import Leaf, Path, fits_shape
from rlds_dataset_mod.episodes.pictures import (
    CONTENT_OF_ROLE,
    Content,
    Picture,
    as_picture,
    looks_like_picture,
)
from rlds_dataset_mod.episodes.schema import Schema, is_glob
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.images.planes import Planes
from rlds_dataset_mod.mods.bases import Keys, ValueMod, as_patterns, is_built_in


def observation_path(schema: Schema) -> Path:
    return ("steps", "observation") if schema.is_rlds else ()


def checked_roles(roles: Mapping[str, str]) -> dict[str, Content]:
    """The `roles` parameter of a mod. Raises ValueError."""
    known: dict[str, Content] = {"color": "colour", **{role: role for role in get_args(Content)}}
    if not is_text_map(roles) or not set(roles.values()) <= known.keys():
        raise ValueError(f"roles must map keys to 'colour', 'depth' or 'mask', not {roles!r}")
    return {key: known[role] for key, role in roles.items()}


def is_text_map(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(text, str) for pair in value.items() for text in pair
    )


class PictureMod(ValueMod):
    """Acts on the features that `keys` names, or else on every observation that looks like a picture."""

    _writes_in_place = False
    # Parameters newer than release 0.1.0 are set on the instance only when they are given, because the
    # stored identity of a user's subclass covers the instance's attributes.
    _keys: Keys | None = None
    _roles: Mapping[str, Content] = {}
    _prefers_planes = False
    _other_picture_rule: Callable[[Leaf], Picture | None] | None = None  # See first_release.py.

    def select(self, schema: Schema) -> list[Leaf]:
        if self._keys is not None:
            return [leaf for pattern in as_patterns(self._keys) for leaf in self._named(schema, pattern)]
        observations = schema.leaves_under(observation_path(schema))
        pictures = [leaf for leaf in observations if looks_like_picture(leaf)]
        reasons = {leaf.key: self._reason_to_leave(leaf) for leaf in pictures}
        chosen = [leaf for leaf in pictures if not reasons[leaf.key]]
        left = [f"{key} is left as it is: {reason}" for key, reason in reasons.items() if reason]
        if chosen:
            self._notes += left
        elif left:
            self.warn(f"it changes nothing. {listed(left, separator='. ')}.")
        else:
            keys = listed((leaf.key for leaf in observations or schema.leaves.values()), limit=100)
            self.warn(f"it matches no image and changes nothing. The keys are: {keys}.")
        return chosen

    def _reason_to_leave(self, leaf: Leaf) -> str | None:
        """Why a picture is not changed unless `keys` names it."""
        return None

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes | None:
        """`apply` for a picture that is held as a JPEG's planes."""
        raise NotImplementedError

    def _has_planar_form(self, leaf: Leaf) -> bool:
        return False

    def _keys_written(self) -> set[str]:
        return {leaf.key for leaf, _ in self._targets}

    def _edit(self, leaf: Leaf, output: Leaf) -> Edit:
        edit = super()._edit(leaf, output)
        if not is_built_in(self.apply):  # A subclass's own hook sees RGB, and by default on one thread.
            return edit
        on_planes = partial(self._checked_on_planes, leaf, output) if self._has_planar_form(leaf) else None
        return edit._replace(
            is_thread_safe=True, is_pure=True, apply_to_planes=on_planes, prefers_planes=self._prefers_planes
        )

    def _checked_on_planes(self, leaf: Leaf, output: Leaf, planes: Planes) -> Planes | None:
        edited = self._apply_to_planes(planes, leaf)
        # A frame of an unexpected size is left to `apply`, whose caller reports it.
        declared = output.shape[:2]
        return edited if edited and (edited.size == declared or fits_shape(edited.size, declared)) else None

    def _note_roles(self, leaves: list[Leaf]) -> None:
        for role in get_args(Content):
            if keys := [leaf.key for leaf in leaves if self._pictures[leaf.key].role == role]:
                self._notes.append(f"taken as {role} (roles= overrules that): {listed(keys)}")

    def _named(self, schema: Schema, pattern: str) -> list[Leaf]:
        nodes = schema.match(pattern)
        if len(nodes) == 1 and isinstance(nodes[0], Leaf) and not is_glob(pattern):
            if as_picture(nodes[0]) is None:
                raise RldsModError(f"{nodes[0].key} is {nodes[0].describe()}, not an image.")
            return [nodes[0]]
        # A glob or a dict means the pictures among what it covers.
        chosen = [leaf for leaf in schema.find(pattern) if looks_like_picture(leaf)]
        if not chosen:
            self.warn(schema.no_match(pattern, "image"))
        return chosen

    def _plan(self, schema: Schema) -> Schema:
        role_of = {content: role for role, content in CONTENT_OF_ROLE.items()}
        for pattern, content in self._roles.items():
            schema = schema.replace(
                *(leaf.replace(role=role_of[content]) for leaf in self._named(schema, pattern))
            )
        read = self._other_picture_rule or as_picture
        self._pictures = {key: picture for key, leaf in schema.leaves.items() if (picture := read(leaf))}
        return super()._plan(schema)
