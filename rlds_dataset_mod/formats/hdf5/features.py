"""Chooses a source's features from a sample of its demos, so that no one demo decides them alone."""

from __future__ import annotations

import glob
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from rlds_dataset_mod.episodes.leaf import STRING, Path
from rlds_dataset_mod.episodes.meaning import names_fit
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed, suggestion
from rlds_dataset_mod.formats.hdf5.attributes import dimension_names
from rlds_dataset_mod.formats.hdf5.demo import ACTION, Array, Demo, is_usually_per_step
from rlds_dataset_mod.formats.hdf5.episode import Hdf5Episode, Placement, read_array
from rlds_dataset_mod.formats.hdf5.file import damage_reported
from rlds_dataset_mod.formats.hdf5.instructions import INSTRUCTION_NAMES
from rlds_dataset_mod.formats.hdf5.keys import METADATA, NamedKey
from rlds_dataset_mod.formats.python.inference import Inferred, common_shape, infer
from rlds_dataset_mod.formats.python.overrides import Overrides
from rlds_dataset_mod.formats.python.pictures import image_file
from rlds_dataset_mod.formats.python.recording import STEPS, key_of

_STATES = (STEPS, "states")
_Value = TypeVar("_Value")


class _Found(NamedTuple):
    demo: Demo
    array: Array


@dataclass
class Plan:
    """What becomes of the arrays that the sampled demos have."""

    placements: dict[Path, Placement] = field(default_factory=dict)
    rare: dict[Path, Array] = field(default_factory=dict)  # Left out, as too few demos have them.


def plan_arrays(demos: Sequence[Demo], keys: Sequence[NamedKey], has_own_layout: bool) -> Plan:
    """`demos` have steps."""
    refuse_unmatched(demos, keys)
    plan, regular = Plan(), _regular(demos)
    for name in sorted({name for demo in demos for name in demo.arrays}):
        found = _having(demos, name)
        array = found[0].array
        if array.named or name[0] == ACTION:
            is_kept = True
        elif array.is_attribute:  # It is in the JSON anyway, so it must not make any demo unreadable.
            is_kept = len(found) == len(demos) and len({array.is_text for _, array in found}) == 1
        else:
            is_kept = 2 * len(found) >= len(demos)
        if is_kept:
            plan.placements[name] = _place(
                name, _having(regular, name) or found, has_own_layout or bool(keys)
            )
        else:
            plan.rare[name] = array
    return plan


def infer_features(
    demos: Sequence[Demo], plan: Plan, example: Hdf5Episode, state_shapes: Collection[tuple[int, ...]]
) -> Inferred:
    """Gives `example` each key that it lacks, and the usual shape and dtype of each that it has."""
    shapes = {}
    for name, placement in plan.placements.items():
        found, key = _having(demos, name), placement.key
        _take_usual(example, found, placement)
        seen = {array.shape(key[0] == STEPS) for _, array in found}
        if key == _STATES and found[0].array.stored == name:
            seen |= set(state_shapes)
        # The simulator's state has another length in each scene, and an episode may have any number of marks.
        may_vary = key == _STATES or (key[0] == METADATA and found[0].array.dtype != STRING)
        differs_in_size = len(seen) > 1 and len({len(shape) for shape in seen}) == 1
        if may_vary and differs_in_size and not image_file(example.recording[key][0]):
            shapes[glob.escape(key_of(key))] = common_shape(seen)
    if clashes := {key[:end] for key in example.recording for end in range(len(key))} & set(
        example.recording
    ):
        raise RldsModError(
            f"{key_of(min(clashes))} would be both an array and a dict of arrays. "
            "Give one of them another name with --hdf5_keys."
        )
    return infer(example.recording, Overrides.parse(shapes))


def with_dimension_names(schema: Schema, demos: Sequence[Demo], plan: Plan) -> tuple[Schema, list[str]]:
    """Also returns the keys whose dimensions the demos name differently."""
    named, disputed = [], []
    for name, placement in plan.placements.items():
        leaf, found = schema.leaves[key_of(placement.key)], _having(demos, name)
        stated = {dimension_names(array.values) for _, array in found if not array.is_attribute} - {()}
        if len(stated) > 1:
            disputed.append(leaf.key)
        elif stated and leaf.kind == "tensor" and names_fit(leaf, names := stated.pop()):
            named.append(leaf.replace(names=names))
    return schema.replace(*named), disputed


def _having(demos: Iterable[Demo], name: Path) -> list[_Found]:
    return [_Found(demo, demo.arrays[name]) for demo in demos if name in demo.arrays]


def _most_common(values: Iterable[_Value]) -> _Value:
    """The earliest of them in a tie."""
    return Counter(values).most_common(1)[0][0]


def _regular(demos: Sequence[Demo]) -> list[Demo]:
    """Less those whose actions were cut short, say, since they would mislead about the other arrays."""
    gaps = [_most_common(demo.step_lengths()) - demo.count_steps() for demo in demos]
    usual = _most_common(sorted(gaps, key=abs))
    return [demo for demo, gap in zip(demos, gaps, strict=True) if gap == usual]


def _place(name: Path, found: Sequence[_Found], follows_flags: bool) -> Placement:
    named, is_usual = found[0].array.named, is_usually_per_step(name)
    lengths = [(array.rows, demo.count_steps()) for demo, array in found]
    exact = sum(rows == steps for rows, steps in lengths)
    # In a known layout, an unknown array with one row more is more likely a coincidence.
    may_have_extra = is_usual or follows_flags or name[0] in INSTRUCTION_NAMES
    extra = sum(rows == steps + 1 for rows, steps in lengths) if may_have_extra else 0
    fits = 2 * max(exact, extra) >= len(found)
    # Such as a camera's matrix, even if one demo happens to have as many steps as it has rows.
    is_fixed = len({rows for rows, _ in lengths}) == 1 < len({steps for _, steps in lengths})
    if named and named.place:
        place = named.place
    elif _most_common(rows is None for rows, _ in lengths):
        place = METADATA
    elif is_usual:  # A wrong length is then reported, and not taken for an array of the episode.
        place = METADATA if is_fixed and not fits else STEPS
    else:
        place = STEPS if fits and not is_fixed else METADATA
    return Placement((place, *name), has_extra_row=place == STEPS and extra > exact)


def _take_usual(example: Hdf5Episode, found: Sequence[_Found], placement: Placement) -> None:
    """From a sound demo with the most common shape, and a dtype that holds the others' values if any does."""
    key, errors = placement.key, []
    shapes = Counter(array.shape(key[0] == STEPS) for _, array in found)
    dtypes = Counter(array.dtype for _, array in found)

    def rank(array: Array) -> tuple[int, bool, int]:
        holds_all = STRING not in dtypes and all(np.can_cast(dtype, array.dtype) for dtype in dtypes)
        return shapes[array.shape(key[0] == STEPS)], holds_all, dtypes[array.dtype]

    for demo, array in sorted(found, key=lambda one: rank(one.array), reverse=True):
        try:
            with damage_reported(demo.name):
                values = read_array(demo, array, placement)
                infer({key: values}, Overrides())
        except DataError as error:
            errors.append(demo.file.located(demo.name, error))
        else:
            example.recording[key], example.origins[key] = values, array.origin
            return
    raise DataError(f"{errors[0]}.")


def refuse_unmatched(demos: Sequence[Demo], keys: Sequence[NamedKey]) -> None:
    matched = {array.named for demo in demos for array in demo.arrays.values()}
    for key in keys:
        if key not in matched:
            stored = sorted({key_of(array.stored) for demo in demos for array in demo.arrays.values()})
            raise RldsModError(
                f"--hdf5_keys has {key}, but the episodes of {demos[0].file.location} hold no such array."
                f"{suggestion(key_of(key.stored), stored)} They hold: {listed(stored)}."
            )
