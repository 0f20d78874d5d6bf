"""relabel_language."""

from __future__ import annotations

import os
import re
from collections import Counter

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.roles import USUAL_INSTRUCTION_NAMES
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.mods.bases import EpisodeMod
from rlds_dataset_mod.mods.builtin.by_role import only_leaf_with_role
from rlds_dataset_mod.mods.builtin.label_table import comparable, read_label_table
from rlds_dataset_mod.storage import locate

_LANGUAGE_EMBEDDING = re.compile(r"(?=.*embed).*(lang|instruction|text|task)", re.IGNORECASE)
# Spreadsheets and pandas write 7 as 007 or 7.0.
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,20})([.,]0{1,2})?")
# Names of the counts. The last two are followed by the value that was looked up. Receipts store them.
_CHANGED, _PARTLY_CHANGED, _SAME, _UNMATCHED = "matched", "partly", "same", "unmatched"
_USED, _MISSED = "used:", "missed:"
_EXAMPLES = 5


class RelabelLanguage(EpisodeMod):
    """Replaces instructions from a table, which has the values of `match` and the new text in `column`."""

    _depends_on_image_sizes = False

    def __init__(
        self,
        file: str | os.PathLike[str],
        match: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
        column: str | None = None,
    ) -> None:
        self._file, self._match, self._key = locate(file), match, key
        # Read here and only here, so that workers need no file and all of them see the same labels.
        self._table = read_label_table(self._file, encoding, match, key, column)

    def external_inputs(self) -> object:
        return self._table.digest

    def _method(self) -> str | None:
        return "rows above the header are read" if self._table.above_header else None

    def prepare(self, schema: Schema) -> Schema:
        target = self._target = schema.leaf(self._key) if self._key else _instruction_leaf(schema)
        lookup = self._lookup = schema.leaf(self._match) if self._match else target
        if not (target.is_text and _is_single(target)):
            raise RldsModError(f"{target.key} is {target.describe()}, not one text.")
        if not ((lookup.is_text or lookup.dtype.kind in "iu") and _is_single(lookup)):
            raise RldsModError(f"match: {lookup.key} is {lookup.describe()}, not one text or whole number.")
        if lookup.per_step and not target.per_step:
            raise RldsModError(f"match: {lookup.key} has a value for each step, but {target.key} has one.")
        left_out = self._table.above_header if self._follows_first_release else ()
        labels = self._table.labels_below_header() if left_out else self._table.labels
        self._labels = labels if lookup.is_text else self._by_number(labels, lookup)
        self.note(self._table.choice)
        if not self._key and target.path[-1] not in USUAL_INSTRUCTION_NAMES:
            self.note(f"the instruction is {target.key} (key= overrules that).")
        if left_out:
            self.warn(
                f"the job was begun by release 0.1.0, which ignores the rows above the header: "
                f"{listed(map(repr, sorted(left_out)))}. To use them, convert to another --target_dir."
            )
        for warning in self._table.warnings:
            self.warn(warning)
        if stale := [key for key in schema.leaves if _LANGUAGE_EMBEDDING.match(key)]:
            self.warn(
                f"{listed(stale)} is not computed again, so it is stale where the text changes. "
                "Embed the new text, or remove it with drop_features."
            )
        return schema

    def _by_number(self, by_text: dict[str, str], lookup: Leaf) -> dict[str, str]:
        labels: dict[str, str] = {}
        for value, label in by_text.items():
            number = _WHOLE_NUMBER.fullmatch(value)
            if labels.setdefault(str(int(number[1])) if number else value, label) != label:
                raise RldsModError(f"{self._file}: the number {value} is given two different labels.")
        if not any(map(_WHOLE_NUMBER.fullmatch, labels)):
            raise RldsModError(f"{lookup.key} holds whole numbers, but {self._file} has none to look up.")
        return labels

    def edit(self, episode: Episode) -> None:
        stored = np.asarray(episode.column(self._lookup).flat_values()).tolist()
        values = {
            item: comparable(item.decode(errors="replace")) if isinstance(item, bytes) else str(item)
            for item in stored
        }
        labels = {
            item: self._labels[value].encode() for item, value in values.items() if value in self._labels
        }
        for name in {(_USED if item in labels else _MISSED) + value for item, value in values.items()}:
            episode.count(name)
        if not labels:
            episode.count(_UNMATCHED)
            return
        texts = np.array(episode.column(self._target).flat_values())
        if not self._lookup.per_step:
            stored *= len(texts)
        if len(stored) != len(texts):
            raise DataError(
                f"{self._lookup.key} has {len(stored)} steps, but {self._target.key} has {len(texts)}"
            )
        new_texts = [labels.get(item, old) for item, old in zip(stored, texts, strict=True)]
        changes = sum(new != old for new, old in zip(new_texts, texts, strict=True))
        episode.count(_SAME if not changes else _CHANGED if changes == len(texts) else _PARTLY_CHANGED)
        texts[:] = new_texts
        episode.put(self._target, Column(self._target, texts))

    def final_warnings(self, counts: Counter[str]) -> list[str]:
        if counts[_CHANGED] or counts[_PARTLY_CHANGED]:
            return []
        cause = "the labels are the old texts; see column=" if counts[_SAME] else "no row matched; see match="
        return [f"no instruction changed, because {cause}"]

    def final_report(self, counts: Counter[str]) -> list[str]:
        partly = counts[_PARTLY_CHANGED]
        lines = [
            f"relabelled {counted(counts[_CHANGED] + partly, 'episode')}"
            + f" ({partly:,} of them on some steps only)" * bool(partly)
            + f"; {counts[_SAME]:,} had the new text already" * bool(counts[_SAME])
            + f"; {counts[_UNMATCHED]:,} matched no row and kept their text" * bool(counts[_UNMATCHED])
        ]
        if missed := [
            name.removeprefix(_MISSED) for name, _ in counts.most_common() if name.startswith(_MISSED)
        ]:
            lines.append(f"no row for {self._lookup.key} {listed(map(repr, missed), _EXAMPLES)}")
        if unused := [value for value in self._labels if not counts[_USED + value]]:
            lines.append(
                f"{counted(len(unused), 'unused row')} in {self._file.name}: "
                f"{listed(map(repr, unused), _EXAMPLES)}"
            )
        return lines


def _is_single(leaf: Leaf) -> bool:
    return leaf.kind == "tensor" and not leaf.shape and len(leaf.levels) == leaf.per_step


def _instruction_leaf(schema: Schema) -> Leaf:
    texts = [leaf for leaf in schema.leaves.values() if leaf.is_text]
    usual = [leaf for leaf in texts if leaf.path[-1] in USUAL_INSTRUCTION_NAMES]
    if leaf := only_leaf_with_role(schema, "instruction", usual):
        return leaf
    raise RldsModError(
        f"the episodes have no {' or '.join(USUAL_INSTRUCTION_NAMES)}. Name the instruction with key=; "
        f"the text features are: {listed(leaf.key for leaf in texts)}."
    )
