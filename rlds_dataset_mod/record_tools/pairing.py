"""Matches the files of several folders by name."""

from __future__ import annotations

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlds_dataset_mod.console import Console, counted
from rlds_dataset_mod.errors import RldsModError, listed

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}


@dataclass(frozen=True)
class Folder:
    """`suffix` is cut from the names that end in it. With no `extensions`, every file counts."""

    path: Path
    extensions: frozenset[str] = frozenset()
    suffix: str = ""

    def takes(self, extension: str) -> bool:
        return not self.extensions or extension[1:].lower() in self.extensions


def pair_files(folders: Sequence[Folder], console: Console) -> list[tuple[str, ...]]:
    """One file from each folder for each name, in order of name."""
    named = [_files_by_name(folder, console) for folder in folders]
    if any(files.keys() != named[0].keys() for files in named):
        # One folder may be flat where another has sub-folders.
        flat = [{posixpath.basename(name): paths for name, paths in files.items()} for files in named]
        if list(map(len, flat)) == list(map(len, named)):
            named = flat
    names = sorted(set().union(*named))
    problems = []
    for name in names:
        found = [files.get(name, []) for files in named]
        problems += [f"ambiguous: {' and '.join(paths)} have the same name" for paths in found if paths[1:]]
        if not all(found):
            lacking = listed(folder.path for folder, paths in zip(folders, found, strict=True) if not paths)
            problems.append(f"unpaired: {next(filter(None, found))[0]} has no {name!r} in {lacking}")
    if problems:
        raise RldsModError(
            f"The folders do not match ({counted(len(problems), 'problem')}), so nothing was written:\n  "
            + listed(problems, 100, "\n  ")
        )
    return [tuple(files[name][0] for files in named) for name in names]


def _files_by_name(folder: Folder, console: Console) -> dict[str, list[str]]:
    marked, plain, foreign = defaultdict(list), defaultdict(list), defaultdict(list)
    for relative in _walk(str(folder.path)):
        # macOS and Linux spell accents differently.
        name, extension = posixpath.splitext(unicodedata.normalize("NFC", relative))
        path = os.path.join(folder.path, relative)
        if not folder.takes(extension):
            foreign[name].append(path)
        elif folder.suffix and name.endswith(folder.suffix):
            marked[name.removesuffix(folder.suffix)].append(path)
        else:
            plain[name].append(path)

    def is_companion(name: str) -> bool:
        """Cityscapes keeps x_gtFine_color and x_gtFine_polygons beside x_gtFine_labelIds."""
        return any(name[:end] in marked for end, letter in enumerate(name) if letter == folder.suffix[:1])

    ignored = [path for name, paths in foreign.items() if not is_companion(name) for path in paths]
    for name in [name for name in plain if not is_companion(name)]:
        marked[name] += plain[name]
    wanted = f"files of type {listed(sorted(folder.extensions))}" if folder.extensions else "files"
    if not marked:
        raise RldsModError(f"{folder.path} holds no {wanted}.")
    if ignored:
        console.warn(f"ignoring {counted(len(ignored), 'file')} of another type: {listed(ignored, 3)}")
    return marked


def _walk(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as listing:
        entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    for name, is_folder in entries:
        if name.startswith(".") or name.lower() in _CLUTTER:
            continue
        if is_folder:
            yield from _walk(os.path.join(folder, name), f"{prefix}{name}/", (*ancestors, real))
        else:
            yield prefix + name
