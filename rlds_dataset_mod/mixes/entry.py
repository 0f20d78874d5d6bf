"""One dataset of a mix, and the rules that hold between them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.storage import Location


@dataclass(frozen=True)
class Entry:
    number: int  # Its place in the file, from 1.
    name: str
    config: str | None
    version: str | None  # None means the newest.
    data_dir: Location
    mods: tuple[str, ...]
    output_name: str | None

    def __str__(self) -> str:
        return self._spelled(self.name_in_target)

    @property
    def name_in_target(self) -> str:
        return self.output_name or self.name

    @property
    def where(self) -> str:
        return f"entry {self.number} ({self.name})"

    @property
    def source(self) -> str:
        """As a path, so that nothing in the working directory can be taken for it."""
        return str(self.data_dir / self._spelled(self.name))

    def output(self, target_dir: Location) -> str:
        return str(target_dir / str(self))

    def options(self, of_the_mix: Options) -> Options:
        # A job without mods is taken for a slip unless it names its output; `mods = []` is no slip.
        output_name = self.output_name if self.mods else self.name_in_target
        return dataclasses.replace(of_the_mix, output_name=output_name)

    def _spelled(self, name: str) -> str:
        return (
            name + (f"/{self.config}" if self.config else "") + (f":{self.version}" if self.version else "")
        )


def collisions(entries: Sequence[Entry], target_dir: Location | None) -> Iterator[str]:
    """Outputs that could land on another entry's output or source, where --overwrite would replace it."""
    for writer, other in itertools.permutations(entries, 2):
        pairs = ((writer.config, other.config), (writer.version, other.version))
        if not all(None in pair or pair[0] == pair[1] for pair in pairs):
            continue
        if writer.number < other.number and writer.name_in_target == other.name_in_target:
            yield (
                f"{writer.where} and {other.where} both write {writer.name_in_target}. "
                "Remove one, or give it an output_name."
            )
        if target_dir and (target_dir / writer.name_in_target).contains(other.data_dir / other.name):
            yield (
                f"{writer.where} would write over the source of {other.where}, {other.source}. "
                "Choose another --target_dir."
            )


def choose_entries(entries: Sequence[Entry], only: Sequence[str] | None, skip: Sequence[str]) -> list[Entry]:
    """A dataset answers to the name of its source and to that of its output."""
    wanted = list(entries) if only is None else _named(entries, only, "--only")
    unwanted = _named(entries, skip, "--skip")
    if chosen := [entry for entry in wanted if entry not in unwanted]:
        return chosen
    raise RldsModError("--only and --skip leave no dataset." if skip else "--only names no dataset.")


def _named(entries: Sequence[Entry], names: Sequence[str], flag: str) -> list[Entry]:
    spellings = {
        entry: {entry.name, entry.name_in_target, str(entry), str(entry).partition(":")[0]}
        for entry in entries
    }
    known = list(dict.fromkeys(entry.name_in_target for entry in entries))
    complaints = []
    for name in names:
        if not any(name in found for found in spellings.values()):
            # People shorten Open X's long names, past the point where they look alike.
            longer = [candidate for candidate in known if name in candidate]
            hint = f" Did you mean {' or '.join(longer)}?" if longer else suggestion(name, known)
            complaints.append(f"{flag}: the mix has no dataset {name!r}.{hint}")
    if complaints:
        raise RldsModError("\n".join([*complaints, f"Its datasets are: {listed(known)}."]))
    return [entry for entry in entries if spellings[entry].intersection(names)]
