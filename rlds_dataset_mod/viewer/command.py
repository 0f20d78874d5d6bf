"""The `rlds-mod modify` command that writes what the viewer shows, without the ticked episodes."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Iterator, Mapping

from rlds_dataset_mod.formats.options import RLDS, SAME
from rlds_dataset_mod.mods.first_pass import FirstPassFilter
from rlds_dataset_mod.mods.loading.calls import split_calls
from rlds_dataset_mod.pipeline.pipeline import Pipeline

_LINE_WIDTH = 80


class ModifyCommand:
    def __init__(self, pipeline: Pipeline, flags: Mapping[str, object]) -> None:
        """`flags` holds the values of those that the viewer shares with `modify`."""
        # In another folder or shell, or once there is a newer version, a name may mean another dataset.
        flags = {"dataset": pipeline.source.folder, **flags, "data_dir": None}
        flags["plugin"] = [_absolute(str(path)) for path in _values(flags["plugin"])]
        self._mods = ["".join(call) for call in split_calls(str(flags.pop("mods") or ""))]
        # The list goes first, so that no mod fails on a ticked episode. But a mod that chooses among all
        # the episodes would then choose others than the page shows.
        choosers = (n for n, item in enumerate(pipeline.chosen, 1) if isinstance(item.mod, FirstPassFilter))
        self._position = max(choosers, default=0)
        flags["allow_missing_shards"] = bool(pipeline.selection.left_out)
        flags["to"] = SAME if pipeline.source.written_as else None
        targets = itertools.chain(["cleaned"], (f"cleaned_{number}" for number in itertools.count(2)))
        flags["target_dir"] = next(name for name in targets if not os.path.lexists(name))
        self._flags = flags
        self.format = pipeline.source.written_as or RLDS
        given = (value for item in pipeline.chosen for value in item.arguments.values())
        is_tied = any(_is_relative_path(value) for values in given for value in _values(values))
        self.folder = os.getcwd() if is_tied else None  # Where it must be run, if that matters.

    def text(self, drop_list: str, skips_damage: bool) -> str:
        """For a POSIX shell."""
        mods = list(self._mods)
        mods.insert(self._position, f'select_episodes(file="{drop_list}", invert=True)')
        flags = {**self._flags, "on_error": "skip" if skips_damage else None, "mods": ",".join(mods)}
        lines = ["rlds-mod modify"]
        for word in _words(flags):
            if len(lines[-1]) + len(word) < _LINE_WIDTH:
                lines[-1] += f" {word}"
            else:
                lines.append(f"  {word}")
        return " \\\n".join(lines)


def _words(flags: Mapping[str, object]) -> Iterator[str]:
    for name, given in flags.items():
        for value in _values(given):
            yield f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"


def _values(given: object) -> list[object]:
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None or given is False else [given]


def _absolute(path: str) -> str:
    return os.path.abspath(path) if _is_relative_path(path) else path


def _is_relative_path(value: object) -> bool:
    return isinstance(value, str) and not os.path.isabs(value) and os.path.exists(value)
