"""An open HDF5 file that reads nothing outside the source, and tells damage from other failures."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import h5py

from rlds_dataset_mod.errors import DataError, RldsModError
from rlds_dataset_mod.formats.hdf5.finding import SIGNATURE, SUFFIXES, by_number, read_head
from rlds_dataset_mod.records.framing import describe_failed_download
from rlds_dataset_mod.storage import Location, locate

_MAX_LINKS_IN_A_ROW = 16  # As in the HDF5 library.
_MAX_DEPTH, _MAX_ENTRIES = 32, 10_000  # Under one episode. Links can make a small file's tree endless.
_REMOTE_BUFFER_BYTES = 256 << 10
_TREE_LINES = 30


@contextmanager
def damage_reported(what: str) -> Iterator[None]:
    """h5py raises OSError for a corrupt file as for a failing disk, but only the latter has an errno."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        if isinstance(error, BlockingIOError):
            raise RldsModError(f"{what}: another program has the file open for writing.") from None
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        if "errno = " in str(error):
            raise RldsModError(f"Cannot read {what}: {error}") from None
        if "memory allocation failed" in str(error):
            raise MemoryError from None
        raise DataError(f"{what} is corrupt or truncated ({str(error).strip(chr(39))})") from None


class Hdf5File:
    """`source` is the file or folder that links may lead into. The file closes with its last object."""

    def __init__(self, location: Location, size: int, source: Location) -> None:
        self.location, self._source = location, source
        try:
            with damage_reported(str(location)):
                if location.is_remote:
                    stream = cast(io.RawIOBase, location.open(size))
                    self.root = h5py.File(io.BufferedReader(stream, _REMOTE_BUFFER_BYTES), "r")
                else:
                    self.root = h5py.File(location.url, "r")
        except DataError:
            head = read_head(location, size)
            if head.startswith(SIGNATURE):
                raise
            cause = describe_failed_download(head) or ("is not an HDF5 file" if head else "is empty")
            raise DataError(f"{location} {cause}") from None

    def get(self, group: h5py.Group, path: str, links: int = 0) -> h5py.HLObject:
        """The group or dataset at `path`, or None. Links are followed here, never by the library."""
        item = group.file["/"] if path.startswith("/") else group
        for name in (name for name in path.split("/") if name not in ("", ".")):
            link = item.get(name, getlink=True) if isinstance(item, h5py.Group) else None
            if link is None:
                return None
            if isinstance(link, h5py.HardLink):
                item = item[name]
                continue
            where = f"{item.name.rstrip('/')}/{name}"
            if isinstance(link, h5py.ExternalLink):
                item = self._other_file(item, link.filename, f"{where} is an external link to")
            item = self._linked(item, link.path, where, links)
        if isinstance(item, h5py.Dataset):
            self._check_storage(item, links)
        return item

    def walk(self, group: h5py.Group) -> Iterator[tuple[tuple[str, ...], h5py.HLObject]]:
        """Every group and dataset under `group`, with its path from there."""
        waiting: list[tuple[tuple[str, ...], h5py.HLObject]] = [((), group)]
        for path, item in waiting:
            if len(waiting) > _MAX_ENTRIES or len(path) > _MAX_DEPTH:
                raise DataError(
                    f"{self.location}: {group.name} holds over {_MAX_ENTRIES:,} entries or {_MAX_DEPTH} "
                    "levels, or a link to itself"
                )
            yield path, item
            if isinstance(item, h5py.Group):
                waiting += (((*path, name), self.get(item, name)) for name in item)

    def located(self, group: str, error: DataError) -> DataError:
        """`error`, naming this file and the episode's `group` once each."""
        cause = str(error).removeprefix(f"{self.location}: ")
        return DataError(f"{self.location}: {'' if group in cause or group == '/' else f'{group}: '}{cause}")

    def describe_tree(self) -> str:
        lines: list[str] = []
        self._describe(self.root, "  ", lines)
        return "\n".join([*lines[:_TREE_LINES], *["  ..."] * (len(lines) > _TREE_LINES)]) or "  nothing"

    def _describe(self, group: h5py.Group, indent: str, lines: list[str]) -> None:
        for name in sorted(group, key=by_number):
            if len(lines) > _TREE_LINES:
                return
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                lines.append(f"{indent}{name}  (a link)")
            elif isinstance(item := group[name], h5py.Group):
                lines.append(f"{indent}{name}/")
                self._describe(item, indent + "  ", lines)
            elif isinstance(item, h5py.Dataset):
                # Asking a virtual dataset for its shape may open the files behind it.
                lines.append(f"{indent}{name}  {'virtual' if item.is_virtual else item.shape} {item.dtype}")

    def _linked(self, group: h5py.Group, path: str, where: str, links: int) -> h5py.HLObject:
        item = self.get(group, path, links + 1) if links < _MAX_LINKS_IN_A_ROW else None
        if item is None:
            raise DataError(f"{self.location}: {where} refers to {path}, which leads nowhere")
        return item

    def _check_storage(self, dataset: h5py.Dataset, links: int) -> None:
        if dataset.external:
            raise self._refusal(f"{dataset.name} has external storage in", dataset.external[0][0])
        if not dataset.is_virtual:
            return
        # The library fills in zeros for a part that is missing.
        parts = dataset.id.get_create_plist()
        names = (
            (parts.get_virtual_filename(part), parts.get_virtual_dsetname(part))
            for part in range(parts.get_virtual_count())
        )
        for name, path in dict.fromkeys(names):
            what = f"{dataset.name} is a virtual dataset with values in"
            if "%" in name + path:  # A pattern, which stands for any number of names.
                raise self._refusal(what, name)
            file = dataset.file if name == "." else self._other_file(dataset, name, what)
            self._linked(file, path, dataset.name, links)

    def _other_file(self, item: h5py.HLObject, name: str, what: str) -> h5py.HLObject:
        if self.location.is_remote:
            raise self._refusal(what, name)
        target = locate(os.path.join(os.path.dirname(item.file.filename), name))
        if not (self._source.contains(target) and name.lower().endswith(SUFFIXES)):
            raise self._refusal(what, name)
        if (entry := target.stat()) is None:
            raise DataError(f"{self.location}: {what} {name}, which is missing")
        return Hdf5File(target, entry.size, self._source).root

    def _refusal(self, what: str, name: str) -> RldsModError:
        return RldsModError(
            f"{self.location}: {what} {name}, which is not read, as it is not among the source's local HDF5 "
            "files. Convert a folder that holds both, or copy the values into the file."
        )
