"""Scratch files, whose disk is often a small one and not the target's."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage.local import DISK_FULL


@contextmanager
def temporary_file(suffix: str | None = None) -> Iterator[IO[bytes]]:
    """With `suffix`, it has a name for a library to open. Without, not even a kill leaves it behind.

    A lack of room in the block is laid to this file's disk, unless the error names a file elsewhere.
    """
    folder = tempfile.gettempdir()
    name = None
    try:
        with tempfile.NamedTemporaryFile(suffix=suffix) if suffix else tempfile.TemporaryFile() as file:
            name = file.name
            yield file
    except OSError as error:
        if error.errno not in DISK_FULL or (name and error.filename not in (None, "", name)):
            raise
        raise RldsModError(
            f"Cannot write a temporary file in {folder}: {error.strerror}. "
            "Make room there, or set TMPDIR to a folder on a larger disk."
        ) from None
