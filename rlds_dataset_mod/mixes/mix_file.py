"""Reads a mix file, and reports all of its mistakes at once."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.formats.source import VERSION, default_data_dir
from rlds_dataset_mod.mixes.entry import MergeEntry, MixEntry, collisions
from rlds_dataset_mod.mods.loading.choice import choose_mods
from rlds_dataset_mod.storage import Location, PathLike, locate
from rlds_dataset_mod.tables import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DEFAULT_KEYS = ("data_dir", "version", "mods")
_ENTRY_KEYS = ("dataset", *_DEFAULT_KEYS, "output_name", "merge_into")
_MERGE_KEYS = ("mods", "keep_common", "source_key")
# Keys that people guess, which are spelled too differently for `suggestion`.
_SYNONYMS = {"name": "dataset", "source": "data_dir", "path": "data_dir", "transforms": "mods"}
_DATASET = re.compile(r"\w[\w.-]*(/(?!\d+\.\d+\.\d+$)\w[^/:]*)?")
_EXAMPLE = 'Each dataset is a line [[datasets]], followed by dataset = "name".'


def read_mix(file: Location, data_dir: PathLike | None, target_dir: Location | None) -> list[MixEntry]:
    """`data_dir` replaces the one at the top of the file. Plugins must have been loaded."""
    content = _parse(file)
    tables, merges = content.pop("datasets", None), content.pop("merges", {})
    mistakes = _mistakes(content, _DEFAULT_KEYS, also_known=("datasets", "merges"))
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        mistakes.append(f"it has no list of datasets. {_EXAMPLE}")
        tables = []
    defaults_are_sound = not mistakes
    groups: dict[str | int, list[MixEntry]] = {}  # By the merge's name, or by the entry's number.
    for number, table in enumerate(tables, 1):
        found = _mistakes(table, _ENTRY_KEYS)
        if not found and "dataset" not in table:
            found.append('it has no dataset = "name".')
        if not found and "merge_into" in table and "output_name" in table:
            found.append("merge_into names its output, so it cannot have an output_name too.")
        if not found and defaults_are_sound and not {"mods", "merge_into"} & (content | table).keys():
            found.append("it has no mods, and the top of the file gives none. To copy it, write mods = [].")
        name = f" ({table['dataset']})" if isinstance(table.get("dataset"), str) else ""
        mistakes += (f"entry {number}{name}: {mistake}" for mistake in found)
        if not found and defaults_are_sound:
            entry = _entry(number, content | table, _data_dir(file, content, table, data_dir))
            groups.setdefault(table.get("merge_into", number), []).append(entry)
    if found := _merge_mistakes(merges, [table["merge_into"] for table in tables if "merge_into" in table]):
        mistakes, merges = [*mistakes, *found], {}
    entries = [
        _merge_entry(name, members, merges.get(name, {})) if isinstance(name, str) else members[0]
        for name, members in groups.items()
    ]
    mistakes += collisions(entries, target_dir)
    if mistakes:
        raise RldsModError("\n".join(f"{file}: {mistake}" for mistake in mistakes))
    return entries


def _parse(file: Location) -> Json:
    lines = read_text(file).split("\n")
    try:
        return tomllib.loads("\n".join(lines) + "\n")
    except tomllib.TOMLDecodeError as error:
        message = f"{file} is not valid TOML: {error}."
        if place := re.search(r"at line (\d+)", str(error)):
            line = lines[int(place[1]) - 1].strip()
            message += f"\n  {line[:200]}"
            if "\N{NO-BREAK SPACE}" in line:
                message += "\nThe line has a no-break space, as text pasted from a web page may. Retype it."
            elif re.search(r"=\s*\[?\s*[^\s\"'\[]", line.split('"')[0]):
                message += '\nText and versions need straight quotes: version = "0.1.0".'
        raise RldsModError(message) from None


def _mistakes(table: Json, keys: tuple[str, ...], also_known: tuple[str, ...] = ()) -> list[str]:
    mistakes = []
    for key, value in table.items():
        try:
            if key not in keys:
                raise RldsModError(_unknown_key(key, [*keys, *also_known]))
            if key not in ("mods", "keep_common") and not (isinstance(value, str) and value):
                raise RldsModError(f"{key} must be text in quotes, not {value!r}.")
            if key in _CHECKS:
                _CHECKS[key](value)
        except RldsModError as error:
            mistakes.append(str(error))
    return mistakes


def _merge_mistakes(merges: object, used: list[object]) -> list[str]:
    if not (isinstance(merges, dict) and all(isinstance(table, dict) for table in merges.values())):
        return ["The settings of a merge go under a line [merges.NAME], where NAME is its merge_into."]
    mistakes: list[str] = []
    for name, table in merges.items():
        found = _mistakes(table, _MERGE_KEYS)
        if name not in used:
            found.append(f'no dataset has merge_into = "{name}".{suggestion(name, map(str, used))}')
        mistakes += (f"[merges.{name}]: {mistake}" for mistake in found)
    return mistakes


def _unknown_key(key: str, known: list[str]) -> str:
    if key in ("target_dir", *Options.__dataclass_fields__) and key not in _ENTRY_KEYS:
        return f"unknown key {key!r}. Give it on the command line, as --{key}."
    hint = suggestion(_SYNONYMS.get(key.lower(), key.lower()), known)
    return f"unknown key {key!r}.{hint} The keys here are: {listed(known)}."


def _check_dataset(value: str) -> None:
    if not _DATASET.fullmatch(value):
        raise RldsModError(
            f"dataset must be a name or name/config, not {value!r}. "
            "Its version goes in version, and the folder that holds it in data_dir."
        )


def _check_version(value: str) -> None:
    if not VERSION.fullmatch(value):
        raise RldsModError(f'version must have three numbers, like "0.1.0", not {value!r}.')


def _check_mods(value: Any) -> None:
    if not all(isinstance(mod, str) and mod.strip() for mod in _as_list(value)):
        raise RldsModError(f'mods must be a list of text, like ["resize_and_jpeg_encode"], not {value!r}.')
    choose_mods(value)


def _check_keep_common(value: object) -> None:
    if not isinstance(value, bool):
        raise RldsModError(f"keep_common must be true or false, without quotes, not {value!r}.")


def _check_name(key: str, value: str) -> None:
    try:
        Options(output_name=value)
    except RldsModError as error:
        raise RldsModError(key + str(error).removeprefix("--output_name")) from None


_CHECKS: dict[str, Callable[[Any], None]] = {
    "dataset": _check_dataset,
    "version": _check_version,
    "mods": _check_mods,
    "output_name": partial(_check_name, "output_name"),
    "merge_into": partial(_check_name, "merge_into"),
    "keep_common": _check_keep_common,
}


def _as_list(mods: Any) -> list[Any]:
    return mods if isinstance(mods, list) else [mods]


def _data_dir(file: Location, top: Json, table: Json, flag: PathLike | None) -> Location:
    if flag is not None and "data_dir" not in table:
        return locate(flag)
    written = (top | table).get("data_dir")
    if written is None:
        return locate(default_data_dir())
    is_relative = "://" not in written and not os.path.isabs(os.path.expanduser(written))
    return locate(str(file.parent / written) if is_relative else written)


def _entry(number: int, values: Json, data_dir: Location) -> MixEntry:
    name, _, config = values["dataset"].partition("/")
    mods = tuple(_as_list(values.get("mods", [])))
    return MixEntry(
        number, name, config or None, values.get("version"), data_dir, mods, values.get("output_name")
    )


def _merge_entry(name: str, members: list[MixEntry], values: Json) -> MergeEntry:
    return MergeEntry(
        number=members[0].number,
        name=name,
        config=None,
        version=members[0].version,
        data_dir=members[0].data_dir,
        mods=tuple(_as_list(values.get("mods", []))),
        output_name=name,
        members=tuple(members),
        keep_common=values.get("keep_common", False),
        source_key=values.get("source_key"),
    )
