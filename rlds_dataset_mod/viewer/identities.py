"""The episodes' ids, read behind the page. They come long before the end of a scan."""

from __future__ import annotations

import threading

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.episodes.identity import Identity
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.identities import read_identities
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.reports.scan.table import Place


class LiveIdentities:
    def __init__(self, source: Source, console: Console) -> None:
        self._source, self._console = source, console
        self._found: dict[Place, Identity] = {}
        self._is_read, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._read, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    @property
    def is_read(self) -> bool:
        return self._is_read.is_set()

    def wait(self) -> dict[Place, Identity]:
        """Empty if they cannot be read."""
        self._is_read.wait()
        return self._found

    def _read(self) -> None:
        try:
            self._found = read_identities(self._source, self._stopping.is_set)
        except (RldsModError, OSError) as error:
            self._console.warn(f"the episodes' ids cannot be read, so ticks go by position: {error}")
        finally:
            self._is_read.set()
