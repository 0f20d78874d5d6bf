"""Which GPUs --devices means."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from rlds_dataset_mod.errors import RldsModError, listed

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


def resolve_devices(devices: Sequence[str], say: Callable[[str], None] = lambda text: None) -> list[str]:
    """The value of CUDA_VISIBLE_DEVICES that shows each device alone.

    As in PyTorch, numbers count within the devices that this process can see. Where they cannot all mean
    that, they may repeat entries of the variable.
    """
    setting = os.environ.get(VISIBLE_DEVICES)
    if setting is None or not devices:
        return list(devices)
    entries = [entry.strip() for entry in setting.split(",")]
    # CUDA stops at the first entry that is no device, so "" and "-1" hide them all.
    visible = entries[: next((n for n, entry in enumerate(entries) if entry[:1] in ("", "-")), len(entries))]
    if all(device.isdecimal() and int(device) < len(visible) for device in devices):
        chosen = [visible[int(device)] for device in devices]
        say(f"--devices counts within {VISIBLE_DEVICES}={setting}, so the GPUs are {listed(chosen)}.")
        return chosen
    if set(devices) <= set(visible):
        return list(devices)
    cure = f"Choose from {listed(range(len(visible)))}, which count within it" if visible else "Ask for a GPU"
    raise RldsModError(
        f"--devices={','.join(devices)} does not fit {VISIBLE_DEVICES}={setting!r}, which lists the GPUs "
        f"that this process may use. {cure}, or unset the variable."
    )
