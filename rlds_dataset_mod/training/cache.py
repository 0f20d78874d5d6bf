"""The folder in which step indexes are kept. Anything in it may be deleted while no training runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import platformdirs

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import Location, LockHeld, PathLike, locate

CACHE_VARIABLE = "RLDS_MOD_CACHE"


def cache_folder(cache_dir: PathLike | None = None) -> Location:
    folder = locate(
        cache_dir or os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("rlds_dataset_mod")
    )
    if folder.is_remote:
        raise RldsModError(
            f"The cache folder must be on a disk, so that it can be mapped to memory: {folder}"
        )
    return folder


@contextmanager
def sole_builder(target: Location, console: Console) -> Iterator[None]:
    """Waits for any other process that is building `target`. Look again in the block whether it is there."""
    lock = target.parent / f"{target.name}.lock"
    with ExitStack() as held:
        try:
            held.enter_context(lock.lock(wait=False))
        except LockHeld:
            console.say(f"Waiting for another process that is building {target}.")
            held.enter_context(lock.lock(wait=True))
        except OSError as error:
            raise RldsModError(
                f"Cannot write to the cache folder {target.parent} ({error.strerror}). "
                f"Choose another with cache_dir or ${CACHE_VARIABLE}."
            ) from None
        held.callback(lock.remove)
        yield
