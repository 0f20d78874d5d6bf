"""Reads a mix file, and reports all of its mistakes at once."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.formats.tfds.folder import VERSION, default_data_dir
from rlds_dataset_mod.mixes.entry import Entry, collisions
from rlds_dataset_mod.mods.loading.choice import choose_mods
from rlds_dataset_mod.records.framing import describe_failed_download
from rlds_dataset_mod.storage import Location, PathLike, locate

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DEFAULT_KEYS = ("data_dir", "version", "mods")
_ENTRY_KEYS = ("dataset", *_DEFAULT_KEYS, "output_name")
# Wrong guesses that resemble no key.
_MEANT = {"name": "dataset", "source": "data_dir", "path": "data_dir", "transforms": "mods"}
_DATASET = re.compile(r"\w[\w.-]*(/(?!\d+\.\d+\.\d+$)\w[^/:]*)?")
_EXAMPLE = 'Each dataset is a line [[datasets]], followed by dataset = "name".'


def read_mix(file: Location, data_dir: PathLike | None, target_dir: Location | None) -> list[Entry]:
    """`data_dir` replaces the one at the top of the file. Plugins must have been loaded."""
    content = _parse(file)
    tables = content.pop("datasets", None)
    mistakes = _mistakes(content, _DEFAULT_KEYS, also_known=("datasets",))
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        mistakes.append(f"it has no list of datasets. {_EXAMPLE}")
        tables = []
    defaults_are_sound = not mistakes
    entries = []
    for number, table in enumerate(tables, 1):
        found = _mistakes(table, _ENTRY_KEYS)
        if not found and "dataset" not in table:
            found.append('it has no dataset = "name".')
        if not found and defaults_are_sound and "mods" not in content | table:
            found.append("it has no mods, and the top of the file gives none. To copy it, write mods = [].")
        name = f" ({table['dataset']})" if isinstance(table.get("dataset"), str) else ""
        mistakes += (f"entry {number}{name}: {mistake}" for mistake in found)
        if not found and defaults_are_sound:
            entries.append(_entry(number, content | table, _data_dir(file, content, table, data_dir)))
    mistakes += collisions(entries, target_dir)
    if mistakes:
        raise RldsModError("\n".join(f"{file}: {mistake}" for mistake in mistakes))
    return entries


def _parse(file: Location) -> dict[str, Any]:
    data = file.read_bytes()
    if data and (failed_download := describe_failed_download(data[:256])):
        raise RldsModError(f"{file} {failed_download}.")
    # Notepad writes a BOM, and PowerShell's `>` writes UTF-16.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RldsModError(f"{file}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    lines = re.split(r"\r\n?|\n", text)
    try:
        return tomllib.loads("\n".join(lines) + "\n")
    except tomllib.TOMLDecodeError as error:
        message = f"{file} is not valid TOML: {error}."
        if place := re.search(r"at line (\d+)", str(error)):
            culprit = lines[int(place[1]) - 1].strip()
            message += f"\n  {culprit[:200]}"
            if "\N{NO-BREAK SPACE}" in culprit:
                message += "\nThe line has a no-break space, as text pasted from a web page may. Retype it."
            elif re.search(r"=\s*\[?\s*[^\s\"'\[]", culprit.split('"')[0]):
                message += '\nText and versions need straight quotes: version = "0.1.0".'
        raise RldsModError(message) from None


def _mistakes(table: dict[str, Any], keys: tuple[str, ...], also_known: tuple[str, ...] = ()) -> list[str]:
    mistakes = []
    for key, value in table.items():
        try:
            if key not in keys:
                raise RldsModError(_unknown_key(key, [*keys, *also_known]))
            if key != "mods" and not (isinstance(value, str) and value):
                raise RldsModError(f"{key} must be text in quotes, not {value!r}.")
            if key in _CHECKS:
                _CHECKS[key](value)
        except RldsModError as error:
            mistakes.append(str(error))
    return mistakes


def _unknown_key(key: str, known: list[str]) -> str:
    if key in ("target_dir", *Options.__dataclass_fields__) and key not in _ENTRY_KEYS:
        return f"unknown key {key!r}. Give it on the command line, as --{key}."
    hint = suggestion(_MEANT.get(key.lower(), key.lower()), known)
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


def _check_output_name(value: str) -> None:
    try:
        Options(output_name=value)
    except RldsModError as error:
        raise RldsModError(str(error).removeprefix("--")) from None


_CHECKS: dict[str, Callable[[Any], None]] = {
    "dataset": _check_dataset,
    "version": _check_version,
    "mods": _check_mods,
    "output_name": _check_output_name,
}


def _as_list(mods: Any) -> list[Any]:
    return mods if isinstance(mods, list) else [mods]


def _data_dir(file: Location, top: dict[str, Any], table: dict[str, Any], flag: PathLike | None) -> Location:
    if flag is not None and "data_dir" not in table:
        return locate(flag)
    written = (top | table).get("data_dir")
    if written is None:
        return locate(default_data_dir())
    is_relative = "://" not in written and not os.path.isabs(os.path.expanduser(written))
    return locate(str(file.parent / written) if is_relative else written)


def _entry(number: int, values: dict[str, Any], data_dir: Location) -> Entry:
    name, _, config = values["dataset"].partition("/")
    mods = tuple(_as_list(values["mods"]))
    return Entry(
        number, name, config or None, values.get("version"), data_dir, mods, values.get("output_name")
    )
