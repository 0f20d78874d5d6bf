"""A hidden folder in which output is built, so that it appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rlds_dataset_mod.atomic import rename_all
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage import LockHeld, locate


def local_path(path: str | os.PathLike[str]) -> Path:
    location = locate(path)
    if location.is_remote:
        raise RldsModError(f"{path}: this command works on local files only.")
    return Path(location.url)


@contextmanager
def staged(outputs: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Yields a place for each of `outputs`, which share a folder, and moves them all in at the end."""
    # The name is fixed, so that the next run clears what a killed one left.
    staging = outputs[0].with_name(f".{outputs[0].name}.incomplete")
    with ExitStack() as stack:
        try:
            stack.enter_context(locate(staging / "lock").lock(wait=False))
        except LockHeld:
            raise RldsModError(f"Another run is writing {outputs[0]}.") from None
        stack.callback(_clear, staging)
        if not overwrite and (existing := [output for output in outputs if os.path.lexists(output)]):
            raise RldsModError(f"{existing[0]} already exists. Pass --overwrite to replace it.")
        for folder in (staging / "new", staging / "old"):
            locate(folder).remove()
            folder.mkdir()
        yield [staging / "new" / output.name for output in outputs]
        _publish(outputs, staging)


def _publish(outputs: Sequence[Path], staging: Path) -> None:
    # Everything old leaves first, so that no reader sees files of two runs side by side.
    moves = [(output, staging / "old" / output.name) for output in outputs if os.path.lexists(output)]
    moves += [(staging / "new" / output.name, output) for output in outputs]
    rename_all(moves)


def _clear(staging: Path) -> None:
    for name in ("new", "old", "lock"):
        locate(staging / name).remove()
    with suppress(OSError):  # Another run may have begun, or NFS may be keeping the open lock.
        staging.rmdir()
