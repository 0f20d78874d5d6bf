"""Dataset repositories on the Hugging Face Hub, which are read but never written.

The Hub allows far fewer API calls than downloads. So only listings use the API, and a worker that is
given a file's URL and size makes no API call at all.
"""

from __future__ import annotations

import errno
import re
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any, NoReturn, TypeVar
from urllib.parse import unquote

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.storage.background import in_background
from rlds_dataset_mod.storage.location import Entry
from rlds_dataset_mod.storage.remote import Info, RemoteLocation
from rlds_dataset_mod.storage.retries import with_retries
from rlds_dataset_mod.storage.stores import HUB_ROOT, SILENCE_SECONDS

T = TypeVar("T")

_IN_REPOSITORY = re.compile(
    rf"{HUB_ROOT}/(?P<repository>[^/]+/[^/@]+)"
    r"(@(?P<revision>refs/(convert|pr)/[\w.-]+|[^/]+))?(/(?P<file>.+))?",
    re.DOTALL,
)


class HubLocation(RemoteLocation):
    """`stat` answers from one listing of the parent folder, which is as fresh as the latest `listing()`.

    Opening a dataset begins with a listing, so a run never sees what an earlier run in the process saw.
    """

    # HfFileSystem's cache of listings cannot be shared by threads.
    _listing_lock = threading.Lock()

    @property
    def name(self) -> str:
        parts = _IN_REPOSITORY.fullmatch(self.url)
        # A dataset at the top of a repository is named after it, without the revision.
        return parts["repository"].partition("/")[2] if parts and not parts["file"] else super().name

    @property
    def is_repository_without_revision(self) -> bool:
        parts = _IN_REPOSITORY.fullmatch(self.url)
        return bool(parts and not parts["revision"] and not parts["file"])

    def at_revision(self, revision: str) -> HubLocation:
        return HubLocation(f"{self.url}@{revision}")

    def has_revision(self, revision: str) -> bool:
        return bool(self.at_revision(revision).listing())

    def stat(self) -> Entry | None:
        return super().stat() if _IN_REPOSITORY.fullmatch(self.url) else Entry(0, "", is_folder=True)

    def listing(self) -> dict[str, Entry]:
        if not _IN_REPOSITORY.fullmatch(self.url):
            raise RldsModError(f"{self.url} names no repository; write {HUB_ROOT}/OWNER/NAME.")
        return super().listing()

    def read_bytes(self) -> bytes:
        return with_retries(lambda: self._download({}), self.url, self._store)

    def _refuse_writing(self, *arguments: object, **keywords: object) -> NoReturn:
        raise RldsModError(
            f"{HUB_ROOT}/... cannot be a target: the Hugging Face Hub can be read but not written. "
            "Write to a disk, then send the folder with `hf upload --repo-type=dataset`. lerobot also needs "
            "its version as a tag, as from `hf repos tag create OWNER/NAME v3.0 --repo-type=dataset`."
        )

    write_bytes = create = make_folder = clone_to = remove = lock = _refuse_writing

    def _list(self) -> list[Info]:
        def list_afresh(fs: Any, path: str) -> list[Info]:
            fs.invalidate_cache()
            return fs.ls(path, detail=True)

        return self._request(list_afresh)

    def _request(self, request: Callable[[Any, str], T]) -> T:
        store, path = self._store, self._path

        def with_deadline() -> T:
            # huggingface_hub sets no timeout on a listing, and has no option for one.
            with self._listing_lock:
                reply = in_background(lambda: request(store.fs, path))
                if not wait([reply], SILENCE_SECONDS).done:
                    raise TimeoutError(f"no answer in {SILENCE_SECONDS:.0f} s")
            return reply.result()

        return with_retries(with_deadline, self.url, store)

    def _read_range(self, start: int, end: int) -> bytes:
        def fetch() -> bytes:
            data = self._download({"Range": f"bytes={start}-{end - 1}"})
            self._check_length(data, start, end)
            return data

        return with_retries(fetch, self.url, self._store)

    def _current_size(self) -> int | None:
        entry = self.parent.listing().get(self.name)
        return entry.size if entry else 0

    def _download(self, headers: dict[str, str]) -> bytes:
        # HfFileSystem.cat_file would list the folder first, and fetch 5 MiB more than it is asked for.
        from huggingface_hub import get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

        fs, parts = self._store.fs, _IN_REPOSITORY.fullmatch(self.url)
        if not parts or not parts["file"]:
            raise FileNotFoundError(errno.ENOENT, "not a file in a repository")
        revision = unquote(parts["revision"] or "main")
        url = hf_hub_url(
            parts["repository"], parts["file"], repo_type="dataset", revision=revision, endpoint=fs.endpoint
        )
        headers = {**build_hf_headers(token=fs.token), "Accept-Encoding": "identity", **headers}
        response = get_session().get(url, headers=headers, timeout=SILENCE_SECONDS)
        hf_raise_for_status(response)
        return response.content
