"""select_episodes."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed, suggestion
from rlds_dataset_mod.mods.builtin.lists import IndexList, read_indexes
from rlds_dataset_mod.mods.source_splits import SourceSplits, SplitAwareFilter
from rlds_dataset_mod.storage import locate
from rlds_dataset_mod.storage.json_files import digest

_FOUND = "found"


class SelectEpisodes(SplitAwareFilter):
    """Keeps the episodes with these indexes, or with the ids in `file`; with `invert`, drops them."""

    _depends_on_image_sizes = False
    _ids: frozenset[str] = frozenset()
    _copies: frozenset[tuple[str, int]] = frozenset()  # The places of the listed ids that number a copy.

    def __init__(
        self,
        indexes: Sequence[int] | None = None,
        file: str | os.PathLike[str] | None = None,
        split: str | None = None,
        invert: bool = False,
    ) -> None:
        if (indexes is None) == (file is None):
            raise ValueError("give either indexes or file")
        if file is None:
            given = IndexList(
                {None: set(map(int, indexes))} if indexes is not None and len(indexes) else {}, []
            )
        else:
            given = read_indexes(locate(file))
        if min(given.by_split.get(None, [0])) < 0:
            raise ValueError("an index cannot be negative")
        self._by_split = given.by_split
        if given.ids:
            self._ids = given.ids
        elif split is not None:
            self._by_split = {split: given.by_split.get(None) or given.by_split.get(split, set())}
        if not invert and not (given.ids or any(self._by_split.values())):
            raise ValueError(f"{file or 'indexes'} lists no episode" + f" of {split}" * bool(split))
        self._file, self._file_warnings, self._split, self._invert = file, given.warnings, split, invert

    def external_inputs(self) -> object:
        # Of the episodes rather than the bytes, so that saving the table again makes no new job.
        if self._ids:
            return digest(sorted(self._ids))
        return self._file and digest({split or "": sorted(found) for split, found in self._by_split.items()})

    def prepare(self, schema: Schema) -> Schema:
        for warning in self._file_warnings:
            self.warn(warning)
        if self._splits is not None:
            self._by_split = self._checked(self._splits)
        if any("." in text for text in self._ids):
            self._copies = self._listed_copies()
        return schema

    def _listed_copies(self) -> frozenset[tuple[str, int]]:
        if self._splits is None:
            raise RldsModError(
                f"{self._file} numbers the copies of an episode, which cannot be told apart here."
            )
        return frozenset(
            (split, self._splits.indexes[split][position])
            for (split, position), text in self._splits.numbered_ids().items()
            if text in self._ids or f"{text}.1" in self._ids  # An only copy is the first.
        )

    def _checked(self, splits: SourceSplits) -> dict[str | None, set[int]]:
        """The listed episodes by split, each as its `Episode.index`."""
        checked: dict[str | None, set[int]] = {}
        if self._ids and self._split is not None:
            self._by_split = {self._split: set()}
        for name, indexes in self._by_split.items():
            if name is None and len(splits.read) > 1:
                raise RldsModError(
                    f"the source has the splits {listed(splits.read)}, and each counts from 0. "
                    f'Say which one the indexes are in, as in split="{next(iter(splits.read))}".'
                )
            for split in splits.read if name is None else [name]:
                if split not in splits.indexes:
                    raise RldsModError(
                        f"the source has no split {split!r}.{suggestion(split, splits.indexes)} "
                        f"Its splits are: {listed(splits.indexes)}."
                    )
                existing = splits.indexes[split]
                if absent := sorted(index for index in indexes if index >= len(existing)):
                    raise RldsModError(
                        f"{split} has {counted(len(existing), 'episode')}, counted from 0, "
                        f"so it has no episode {listed(absent, 10)}."
                    )
                checked[split] = {existing[index] for index in indexes}
        return checked

    def keep(self, episode: Episode) -> bool:
        if not episode.split and self._by_split.keys() - {None}:
            raise RldsModError("the episodes' split is not known here, so give indexes without a split.")
        if self._split not in (None, episode.split):
            return True
        if self._ids:
            if not episode.id:
                raise RldsModError(
                    f"{self._file} lists ids, but the episodes have none here. Run this mod through "
                    "`rlds-mod modify`, before any mod_dataset that gets the whole split."
                )
            is_listed = episode.id in self._ids or (episode.split, episode.index) in self._copies
        else:
            is_listed = episode.index in (self._by_split.get(episode.split) or self._by_split.get(None) or ())
        episode.count(_FOUND, is_listed)
        return is_listed != self._invert

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        found, listed_ids = counts[_FOUND], counted(len(self._ids), "id")
        if not self._ids or found == len(self._ids):
            return []
        cause = (
            "Some recordings are here more than once."
            if found > len(self._ids)
            else "The others are not in this source, were not read, or were dropped by an earlier mod."
        )
        return [f"the {listed_ids} in {self._file} matched {counted(found, 'episode')}. {cause}"]

    def final_report(self, counts: Counter[str]) -> list[str]:
        wanted = sum(map(len, self._by_split.values()))
        if self._invert or counts[_FOUND] >= wanted:
            return []
        return [
            f"kept {counts[_FOUND]:,} of the {counted(wanted, 'listed episode')}; the others were not read, "
            "were damaged, or were dropped by an earlier mod"
        ]
