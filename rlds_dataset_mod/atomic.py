"""The one way that a finished file or folder takes its name: whole, durably, and losing nothing."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence

Path = str | os.PathLike[str]
UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK, errno.EINVAL)


def hidden_sibling(path: Path, purpose: str) -> str:
    """A name beside `path` that no other run uses, and that no reader takes for data."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:100]}.{os.urandom(6).hex()}.{purpose}")


def rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Makes the renames in order, so that a power cut afterwards cannot undo them.

    If one fails or is interrupted, those before it are reversed.
    """
    started = []
    try:
        for source, target in moves:
            sync(source)
            started.append((source, target))
            try:
                os.rename(source, target)
            except OSError:
                started.pop()  # Whatever is at `target` is another's.
                raise
            sync(os.path.dirname(target))
    except BaseException:
        for source, target in reversed(started):
            if os.path.lexists(target) and not os.path.lexists(source):
                os.rename(target, source)
        raise


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:  # Some network disks cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
