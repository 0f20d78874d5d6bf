"""A file of a dataset, read by a library whose errors do not tell damage from a failing disk."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
import pyarrow as pa

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.records.framing import describe_failed_download
from rlds_dataset_mod.storage import Location

# A Git LFS pointer is far smaller. Larger files are looked at only once they fail to open.
_MAX_POINTER_BYTES = 512


class StoredFile(NamedTuple):
    location: Location
    size: int | None  # None if it is missing.
    stamp: str

    def failed_download(self) -> str | None:
        if self.size is None or self.size > _MAX_POINTER_BYTES:
            return None
        cause = describe_failed_download(self.location.read_bytes())
        return cause and f"{self.location} {cause}"


class OpenFile(io.RawIOBase):
    """Remembers whether the storage failed, so that only what is wrong with the bytes is called damage."""

    def __init__(self, file: StoredFile, reads_ahead: bool = False) -> None:
        if file.size is None:
            raise RldsModError(f"{file.location} is missing.")
        self.location = file.location
        self._stream = file.location.open(file.size, file.size if reads_ahead else 0)
        self._failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1, /) -> Any:
        try:
            return self._stream.read(size)
        except Exception as error:
            self._failure = error
            raise

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Names the file in the block's damage, which includes whatever pyarrow or PyAV cannot parse."""
        try:
            yield
        except MemoryError:
            raise
        except (DataError, pa.ArrowException, av.FFmpegError, OSError, UnicodeDecodeError) as error:
            if self._failure:
                raise self._failure from None
            self.seek(0)
            cause = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            if failed_download := describe_failed_download(self.read(256)):
                cause = f"it {failed_download}"
            elif not isinstance(error, DataError):
                cause = f"it is corrupt or truncated ({cause})"
            raise DataError(f"{self.location}: {cause}") from None
        if self._failure:  # FFmpeg takes a failed read for the end of the file.
            raise self._failure
