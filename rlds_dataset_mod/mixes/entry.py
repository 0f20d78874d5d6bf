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
class MixEntry:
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

    @property
    def inputs(self) -> Sequence[MixEntry]:
        """The entries whose sources it reads."""
        return [self]

    @property
    def shown_mods(self) -> str:
        return ",".join(self.mods) or "none"

    def output(self, target_dir: Location) -> str:
        return str(target_dir / str(self))

    def options(self, of_the_mix: Options) -> Options:
        # The stored identity of a plain copy, `mods = []`, holds its name.
        output_name = self.output_name if self.mods else self.name_in_target
        return dataclasses.replace(of_the_mix, output_name=output_name)

    def _spelled(self, name: str) -> str:
        return (
            name + (f"/{self.config}" if self.config else "") + (f":{self.version}" if self.version else "")
        )


@dataclass(frozen=True)
class MergeEntry(MixEntry):
    """The entries that share a `merge_into`, which is its name. `mods` run after each member's own."""

    members: tuple[MixEntry, ...]
    keep_common: bool
    source_key: str | None

    @property
    def where(self) -> str:
        return f"the merge {self.name}"

    @property
    def inputs(self) -> Sequence[MixEntry]:
        return self.members

    @property
    def shown_mods(self) -> str:
        own = " + ".join(f"{member.name} ({member.shown_mods})" for member in self.members)
        return f"merge of {own}" + f", then {','.join(self.mods)}" * bool(self.mods)


def collisions(entries: Sequence[MixEntry], target_dir: Location | None) -> Iterator[str]:
    """Outputs that could land on another entry's output or source, where --overwrite would replace it."""
    for writer, other in itertools.permutations(entries, 2):
        has_same_name = writer.name_in_target == other.name_in_target
        if writer.number < other.number and has_same_name and _may_share_folder(writer, other):
            yield (
                f"{writer.where} and {other.where} both write {writer.name_in_target}. "
                "Remove one, or give it an output_name."
            )
        for read in other.inputs:
            folder = target_dir and target_dir / writer.name_in_target
            if folder and _may_share_folder(writer, read) and folder.contains(read.data_dir / read.name):
                yield (
                    f"{writer.where} would write over the source of {read.where}, {read.source}. "
                    "Choose another --target_dir."
                )


def _may_share_folder(first: MixEntry, second: MixEntry) -> bool:
    """Whether two entries of one name could have the same config and version."""
    pairs = ((first.config, second.config), (first.version, second.version))
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def choose_entries(
    entries: Sequence[MixEntry], only: Sequence[str] | None, skip: Sequence[str]
) -> list[MixEntry]:
    """A dataset answers to the name of its source and to that of its output."""
    wanted = list(entries) if only is None else _named(entries, only, "--only")
    unwanted = _named(entries, skip, "--skip")
    if chosen := [entry for entry in wanted if entry not in unwanted]:
        return chosen
    raise RldsModError("--only and --skip leave no dataset." if skip else "--only names no dataset.")


def _named(entries: Sequence[MixEntry], names: Sequence[str], flag: str) -> list[MixEntry]:
    spellings = {
        entry: {entry.name, entry.name_in_target, str(entry), str(entry).partition(":")[0]}
        for entry in entries
    }
    known = list(dict.fromkeys(entry.name_in_target for entry in entries))
    unknown = []
    for name in names:
        if not any(name in found for found in spellings.values()):
            # A shortened Open X name is too unlike the full one for `suggestion` to find it.
            longer = [candidate for candidate in known if name in candidate]
            hint = f" Did you mean {' or '.join(longer)}?" if longer else suggestion(name, known)
            unknown.append(f"{flag}: the mix has no dataset {name!r}.{hint}")
    if unknown:
        raise RldsModError("\n".join([*unknown, f"Its datasets are: {listed(known)}."]))
    return [entry for entry in entries if spellings[entry].intersection(names)]
