"""The folder in which a dataset is put together on a disk, and its move to the target.

Nothing here relies on locks, which some network disks grant to every machine at once. Each run assembles
under a name of its own beside the target, checks the result, and renames it once.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

from rlds_dataset_mod.atomic import hidden_sibling, rename_all, sync
from rlds_dataset_mod.engine.staging import Staging
from rlds_dataset_mod.engine.workers import run_tasks
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.formats.sink import Part
from rlds_dataset_mod.storage import Location, locate

T = TypeVar("T")
R = TypeVar("R")

_NEW, _OLD, _ABANDONED = "new", "old", "abandoned"
# In an assembly from its start to its rename. Writing to one that another run has abandoned makes its folder
# again, but without this file.
_UNBROKEN_MARK = ".unbroken"


@dataclass(frozen=True)
class StagedAssembly:
    staging: Staging
    folder: Location
    workers: int = 1

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yields the results in order. Several items go to new worker processes, which take time to start."""
        ahead: dict[int, R] = {}
        with closing(run_tasks(work, items, max(min(self.workers, len(items)), 1))) as results:
            for position in range(len(items)):
                while position not in ahead:
                    ahead.update([next(results)])
                yield ahead.pop(position)

    def location_of(self, part: Part) -> Location:
        return self.staging.part(part)

    def place(self, part: Part, name: str) -> None:
        source, target = self.location_of(part), self.folder / name
        if "/" in name:
            target.parent.make_folder()
        try:
            source.clone_to(target)
        except FileNotFoundError:
            raise
        except OSError:
            if target.is_remote:
                raise
            # exFAT and many network disks have no hard links. Moving the part spares them a second copy,
            # and the note lets it be moved back if this run does not finish.
            (_moves_folder(self.staging, self.folder) / part.file).write_bytes(name.encode())
            os.rename(source.url, target.url)


def begin_assembly(staging: Staging, workers: int = 1) -> StagedAssembly:
    folder = locate(hidden_sibling(staging.target.url, _NEW))
    (folder / _UNBROKEN_MARK).write_bytes(b"")
    return StagedAssembly(staging, folder, workers)


def move_into_place(assembly: StagedAssembly, may_replace: bool) -> None:
    target = assembly.staging.target
    for inner, _, _ in list(os.walk(assembly.folder.url))[1:]:
        sync(inner)
    # Without `may_replace`, the rename fails if another run has published meanwhile.
    old = hidden_sibling(target.url, _OLD)
    moves = [(target.url, old)] if may_replace and target.stat() else []
    try:
        os.unlink((assembly.folder / _UNBROKEN_MARK).url)
        rename_all([*moves, (assembly.folder.url, target.url)])
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise RldsModError(
                f"This run did not publish {target}, because another was writing there at the same time. "
                "When that one has ended, run the same command again."
            ) from None
        raise _cannot_rename(target, error, "Finished work is kept. ") from None
    with suppress(OSError):  # The next run removes what is left.
        _set_aside(locate(old)).remove()


def _set_aside(folder: Location) -> Location:
    """Renames a folder that is to be removed, so that no run can publish or restore what is left of it."""
    abandoned = locate(folder.url.removesuffix(f".{_NEW}").removesuffix(f".{_OLD}") + f".{_ABANDONED}")
    with suppress(FileNotFoundError):
        os.rename(folder.url, abandoned.url)
    return abandoned


def abandon(staging: Staging, folder: Location) -> None:
    """Removes an unfinished assembly, after giving back the parts that were moved into it."""
    abandoned = folder if folder.name.endswith(_ABANDONED) else _set_aside(folder)
    # The notes stay until the staging folder goes, as the assembly's own run may still be adding to them.
    moves = _moves_folder(staging, folder)
    for file in moves.listing():
        with suppress(FileNotFoundError):
            os.rename((abandoned / (moves / file).read_bytes().decode()).url, (staging.parts / file).url)
    abandoned.remove()


def recover(staging: Staging) -> None:
    """Undoes what a run that was killed while it published left beside the target."""
    target = staging.target
    if target.is_remote:
        return
    pattern = re.escape(f".{target.name[:100]}.") + rf"[0-9a-f]{{12}}\.({_NEW}|{_OLD}|{_ABANDONED})"
    leftovers = [target.parent / name for name in target.parent.listing() if re.fullmatch(pattern, name)]
    # Release 0.1.0 kept the old dataset in the staging folder.
    for old in (staging.folder / "replaced", *(found for found in leftovers if found.name.endswith(_OLD))):
        if old.stat() and not target.listing():
            rename_all([(old.url, target.url)])
        _set_aside(old).remove()
    for folder in leftovers:
        if not folder.name.endswith(_OLD):
            abandon(staging, folder)


def refuse_unreplaceable(target: Location) -> None:
    """A rename would delete a link and leave the data on the wrong disk, and cannot replace a mount point."""
    if target.is_remote:
        return
    if os.path.islink(target.url):
        raise RldsModError(
            f"{target} is a link to {os.readlink(target.url)}, and publishing would replace the link. "
            f"Make {target.parent} the link instead, or choose a --target_dir on that disk."
        )
    if os.path.ismount(target.url):
        raise RldsModError(
            f"{target} is a mount point, so the finished dataset cannot be renamed to it. "
            f"Mount the disk at {target.parent} or above."
        )


def try_renaming(staging: Staging) -> None:
    """Finds out before any work whether this disk can rename a folder that holds files."""
    if staging.target.is_remote:
        return
    trial = locate(hidden_sibling((staging.folder / "trial").url, _NEW))
    renamed = locate(f"{trial.url}.renamed")
    try:
        trial.make_folder()
        open((trial / "file").url, "wb").close()
        try:
            os.rename(trial.url, renamed.url)
        except OSError as error:
            raise _cannot_rename(staging.target, error) from None
    finally:
        trial.remove()
        renamed.remove()


def _moves_folder(staging: Staging, assembly: Location) -> Location:
    return staging.folder / "moves" / assembly.name.split(".")[-2]


def _cannot_rename(target: Location, error: OSError, state: str = "") -> RldsModError:
    advice = (
        "On gcsfuse, write to the bucket's gs:// URL instead, or mount it with --rename-dir-limit=200000."
        if error.errno in (errno.EMFILE, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV)
        else "Run the same command again once that is mended."
    )
    return RldsModError(
        f"Cannot publish {target}: a folder cannot be renamed there ({error.strerror}). {state}{advice}"
    )
