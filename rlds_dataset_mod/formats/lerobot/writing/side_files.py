"""The files beside a source's data that an export takes along, such as its card and its licence."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.lerobot.layout import MODALITY_FILE
from rlds_dataset_mod.formats.lerobot.source import LeRobotSource
from rlds_dataset_mod.formats.provenance import file_checksum
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.storage import Location

_CARD = "README.md"
_LARGE_FILE_RULES = ".gitattributes"
# lerobot's card quotes info.json.
_QUOTED_INFO = re.compile(
    rb"(\[meta/info\.json\]\(meta/info\.json\):\s*```json\s*?\n).*?(\r?\n```)", re.DOTALL
)
_NEVER_OUTDATED = re.compile(r"(readme|licen[cs]e|citation|notice|\.gitattributes)[^/]*", re.IGNORECASE)


def choose_side_files(sources: Sequence[Source], warn: Callable[[str], None]) -> dict[str, Location]:
    """By their names in the output. A merge takes those that are the same in every source."""
    listings = [_listing(source) for source in sources]
    chosen, large, differing = {}, [], []
    for name in dict.fromkeys(name for listing in listings for name in listing):
        if not all(listing.get(name, True) for listing in listings):
            large.append(name)
        elif len(sources) == 1 or (
            all(name in listing for listing in listings)
            and len({_content(source.folder / name) for source in sources}) == 1
        ):
            chosen[name] = sources[0].folder / name
        else:
            differing.append(name)
    if large:
        warn(f"folders and very large files beside the data are not copied: {listed(large)}.")
    if differing:
        warn(f"these files are not copied, as they are not the same in every source: {listed(differing)}.")
    if unknown := [name for name in chosen if name != MODALITY_FILE and not _NEVER_OUTDATED.fullmatch(name)]:
        warn(
            f"these files are copied as they are: {listed(unknown)}. If they hold statistics, or number "
            "episodes, steps or tasks, they may be out of date."
        )
    return chosen


def copy_side_file(source: Location, target: Location, info: Json) -> None:
    if not (entry := source.stat()):
        return
    if source.name == _CARD:
        quoted = json.dumps(info, indent=4).encode()
        target.write_bytes(_QUOTED_INFO.sub(lambda match: match[1] + quoted + match[2], source.read_bytes()))
        return
    with target.create() as copy:
        file_checksum(source, entry.size, copy_to=copy)


def _listing(source: Source) -> dict[str, bool]:
    if not isinstance(source, LeRobotSource):
        return source.side_files()
    rules = {_LARGE_FILE_RULES: True} if (source.folder / _LARGE_FILE_RULES).stat() else {}
    return source.side_files() | source.meta_files | rules


def _content(file: Location) -> bytes | str:
    """What must be equal in the sources of a merge."""
    if file.name == _CARD:
        return _QUOTED_INFO.sub(b"", file.read_bytes())
    entry = file.stat()
    return file_checksum(file, entry.size if entry else 0)
