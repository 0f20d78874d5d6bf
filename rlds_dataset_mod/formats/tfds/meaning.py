"""What an RLDS dataset means: TFDS's metadata does not say, so it comes from its provenance or its name."""

from __future__ import annotations

import re

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.episodes.meaning import with_stored_meaning
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.provenance import PROVENANCE_FILE
from rlds_dataset_mod.storage import Location

# The control frequencies of Open X-Embodiment's datasets, which their files do not state.
_NAMES_BY_RATE = {
    3: "fractal20220817_data nyu_door_opening_surprising_effectiveness nyu_franka_play_dataset",
    3.75: "dobbe",
    5: "bridge bridge_dataset bridge_orig bridge_oxe berkeley_autolab_ur5",
    10: "kuka jaco_play berkeley_cable_routing roboturk language_table stanford_hydra_dataset bc_z "
    "furniture_bench_dataset berkeley_fanuc_manipulation cmu_stretch fmb fmb_dataset",
    15: "taco_play droid droid_100",
    20: "viola austin_buds_dataset austin_sailor_dataset austin_sirius_dataset iamlab_cmu_pickup_insert "
    "utaustin_mutex libero_spatial libero_object libero_goal libero_10 libero_90",
    30: "toto",
}
_KNOWN_RATES = {name: rate for rate, names in _NAMES_BY_RATE.items() for name in names.split()}


def with_meaning(schema: Schema, name: str, folder: Location, provenance: Json | None) -> Schema:
    if provenance:
        flipped = set(provenance["flipped_channels"]) & schema.leaves.keys()
        schema = schema.replace(*(schema.leaves[key].replace(channels_flipped=True) for key in flipped))
    if provenance and "meaning" in provenance:
        stored = provenance["meaning"]
    elif provenance and _was_subsampled(provenance):
        stored = None
    else:
        known_rate = _KNOWN_RATES.get(re.sub(r"_converted_externally_to_rlds$|_no_noops$", "", name))
        stored = {"fps": (provenance or {}).get("fps"), "assumed_fps": known_rate}
    try:
        return with_stored_meaning(schema, stored)
    except RldsModError as error:
        raise RldsModError(f"{folder / PROVENANCE_FILE}: {error}") from None


def _was_subsampled(provenance: Json) -> bool:
    """Releases before 0.3.0 stored their source's rate, whatever the mods did. An export stated it anew."""
    for run in (provenance, *reversed(provenance["history"])):
        if "lerobot" in run.get("job", {}).get("output", {}):
            break
        if any(mod.get("name") == "subsample_steps" for mod in run.get("mods", ())):
            return True
        if any(_was_subsampled({"history": m["history"]}) for m in run.get("source", {}).get("merged", ())):
            return True
    return False
