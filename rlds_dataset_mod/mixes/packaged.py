"""The mixes that come with the package."""

from __future__ import annotations

from pathlib import Path

from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.storage import Location, PathLike, locate

PACKAGED = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}

# The folder in which each packaged mix's trainer looks for the Bridge release that the bucket lacks.
_NEWER_BRIDGE = {"octo": ("Octo", "bridge_dataset"), "openvla": ("OpenVLA", "bridge_orig")}


def caveat(mix: PathLike, name: str) -> str | None:
    """What someone who asks a packaged mix for this dataset should know."""
    if mix not in _NEWER_BRIDGE or name not in ("bridge", "bridge_dataset", "bridge_orig"):
        return None
    trainer, folder = _NEWER_BRIDGE[str(mix)]
    return (
        f"this mix's bridge is Open X's outdated copy (387 GiB), which --skip=bridge leaves out. {trainer} "
        "trains on bridge_dataset from https://rail.eecs.berkeley.edu/datasets/bridge_release/data/tfds/ "
        f"instead: download that into the target directory as {folder}."
    )


def find_mix(mix: PathLike) -> Location:
    """A packaged name wins over a path, since `octo` is often a checkout in the working directory."""
    file = locate(PACKAGED.get(mix, mix) if isinstance(mix, str) else mix)
    found = file.stat()
    if found and not found.is_folder:
        return file
    beside = [name for name in file.parent.listing() if name.endswith(".toml")]
    raise RldsModError(
        f"No mix {mix}: {file} {'is a folder' if found else 'does not exist'}."
        f"{suggestion(file.name.lower(), [*PACKAGED, *beside])} The packaged mixes are: {listed(PACKAGED)}."
    )
