"""A file that takes its name only when it is complete."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from rlds_dataset_mod.atomic import hidden_sibling, sync


class PendingFile:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.temporary = hidden_sibling(self.path, "incomplete")
        try:
            if os.path.isdir(self.path):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            # Renaming onto a pipe or a device would replace it.
            if os.path.exists(self.path) and not os.path.isfile(self.path):
                raise OSError(errno.EINVAL, "Not a regular file")
            self.file = open(self.temporary, "xb", buffering=1 << 18)  # noqa: SIM115
        except OSError as error:
            error.filename = path
            raise

    def __enter__(self) -> PendingFile:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type is None:
            self.publish()
        else:
            self.discard()

    def publish(self) -> None:
        if self.file.closed:
            return
        try:
            self.file.close()
            sync(self.temporary)
            os.replace(self.temporary, self.path)
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(FileNotFoundError):
            os.unlink(self.temporary)
