"""What a run says about the HDF5 files that it reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.hdf5.demo import ACTION
from rlds_dataset_mod.formats.hdf5.episode import INSTRUCTION
from rlds_dataset_mod.formats.hdf5.features import Plan
from rlds_dataset_mod.formats.hdf5.instructions import FILE_NAME, FLAG
from rlds_dataset_mod.formats.hdf5.keys import NamedKeys
from rlds_dataset_mod.formats.hdf5.layouts import ALOHA, LIBERO, OWN, REGENERATED_LIBERO, Contents
from rlds_dataset_mod.formats.python.recording import STEPS, key_of

_UPSIDE_DOWN = (
    "LIBERO stores its frames upside down, and they are not turned unasked: --mods=flip_images turns them "
    "upright, and --mods=\"flip_images(axis='both')\" gives the half turn that OpenVLA trains on."
)
_AFTER_THE_ACTION = (
    "LIBERO records each observation after its action, and they are not moved unasked. To pair each with the "
    "action that follows it, as OpenVLA's data does, add "
    "--hdf5_keys='action=actions[1:],reward=rewards[1:],dones=dones[1:],states=states[1:]'."
)
_SWAPPED = (
    "Recorders such as ALOHA's swap red and blue in the JPEGs that they write, and they are not swapped "
    "unasked. Look at them with --dry_run --preview=FILE.png, and add --bgr_jpeg if the colours are wrong."
)


def layout_notes(
    layouts: set[str], schema: Schema, keys: NamedKeys, jpegs: Sequence[str], swaps: bool
) -> Iterator[str]:
    if layouts & {LIBERO, REGENERATED_LIBERO} and any(
        leaf.kind == "image" for leaf in schema.leaves.values()
    ):
        yield _UPSIDE_DOWN
    if LIBERO in layouts and not _moves_actions(keys):
        yield _AFTER_THE_ACTION
    if jpegs and swaps:
        yield f"Red and blue are swapped in {listed(jpegs)}."
    elif jpegs and layouts & {ALOHA, OWN}:
        yield _SWAPPED


def layout_warnings(files: Mapping[str, Contents], keys: NamedKeys) -> Iterator[str]:
    layouts = {contents.layout for contents in files.values()}
    if REGENERATED_LIBERO in layouts and _moves_actions(keys):
        yield (
            "in LIBERO files that OpenVLA regenerated, each observation is already the one before its "
            "action, so --hdf5_keys puts the actions one step off."
        )
    elif {LIBERO, REGENERATED_LIBERO} <= layouts:
        yield (
            "LIBERO's own files hold the observation after each action, and those that OpenVLA regenerated "
            "the one before it. This source has both, so convert them separately."
        )
    if outside := sorted({name for contents in files.values() for name in contents.left_out}):
        yield f"these belong to no demo and are not carried over: {listed(outside, 10)}."
    if len(rates := sorted({contents.fps for contents in files.values() if contents.fps})) > 1:
        yield f"the files state different rates ({listed(rates)} Hz)."


def plan_warnings(plan: Plan) -> Iterator[str]:
    if not any(placement.key[:2] == (STEPS, ACTION) for placement in plan.placements.values()):
        yield "the demos have no actions. If an array holds them, name it with --hdf5_keys=action=PATH."
    if rare := [key_of(array.stored) for array in plan.rare.values() if not array.is_attribute]:
        yield (
            f"most demos lack these, so they are not carried over: {listed(rare, 10)}. To keep one, name it "
            "in --hdf5_keys, and leave out the other demos with --on_error=skip."
        )
    if partial := [key_of(array.stored) for array in plan.rare.values() if array.is_attribute]:
        yield f"not all demos have these, so they are only in episode_metadata/attributes: {listed(partial)}."
    if longer := [key_of(placement.key) for placement in plan.placements.values() if placement.has_extra_row]:
        yield f"these have one row more than there are actions, so their last is left out: {listed(longer)}."


def instruction_notes(files: Mapping[str, Contents]) -> Iterator[str]:
    if named := [path for path, contents in files.items() if contents.instruction_origin == FILE_NAME]:
        yield (
            f"No instruction is stored in {listed(named, 3)}, so it is taken from the file's name, as in "
            "LIBERO. --instruction overrules that."
        )


def instruction_warnings(files: Mapping[str, Contents], keys: NamedKeys, given: str) -> Iterator[str]:
    is_named = any(key.name == INSTRUCTION[1:] for key in keys.features)
    origins = {path: contents.instruction_origin for path, contents in files.items() if not is_named}
    if lacking := [path for path, origin in origins.items() if not origin]:
        yield (
            f"language_instruction is empty for {listed(lacking, 3)}, where none is stored. "
            "Give one with --instruction."
        )
    elif given and FLAG not in origins.values():
        yield "--instruction is only for episodes without one, and these files have their own."


def _moves_actions(keys: NamedKeys) -> bool:
    return any(key.name == (ACTION,) and key.first_row for key in keys.features)
