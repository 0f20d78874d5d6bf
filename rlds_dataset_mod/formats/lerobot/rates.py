"""The steps a second of an export."""

from __future__ import annotations

import re
from fractions import Fraction

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.options import MAX_FPS, MIN_FPS
from rlds_dataset_mod.formats.source import Source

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


def choose_rate(source: Source, given: float | None) -> tuple[Fraction, str]:
    """The rate, and a line that says where it comes from."""
    name = re.sub(r"_converted_externally_to_rlds$|_no_noops$", "", source.name.name)
    if given is not None:
        fps, origin = given, "as --fps says"
        if source.fps and source.fps != given:
            origin += f". The source states {source.fps:g}; no step is added or dropped"
    elif _was_subsampled(source):
        raise RldsModError(
            f"{source.folder} was made with subsample_steps, which changes the number of steps a second. "
            "Give the new one with --fps."
        )
    elif source.fps:
        fps, origin = source.fps, "as the source states (--fps overrules it)"
    elif name in _KNOWN_RATES:
        fps, origin = _KNOWN_RATES[name], f"the known rate of {name} (--fps overrules it)"
    else:
        raise RldsModError(
            f"LeRobot needs the number of steps a second, and {source.folder} does not state it. "
            "Give it with --fps."
        )
    if not MIN_FPS <= fps <= MAX_FPS:
        raise RldsModError(f"{source.folder} states {fps} steps a second. Give the true number with --fps.")
    # Videos count time in fractions, of which 30000/1001 has the largest denominator in use.
    return Fraction(fps).limit_denominator(1001), f"Steps a second: {fps:g}, {origin}."


def _was_subsampled(source: Source) -> bool:
    """Whether an earlier run thinned the steps, and no export has stated their rate since."""
    if not source.provenance:
        return False
    for run in (source.provenance, *reversed(source.provenance["history"])):
        if "lerobot" in run.get("job", {}).get("output", {}):
            break
        if any(mod.get("name") == "subsample_steps" for mod in run.get("mods", ())):
            return True
    return False
