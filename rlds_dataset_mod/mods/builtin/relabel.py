"""relabel_language."""

from __future__ import annotations

import os
import re

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.mods.builtin.label_table import comparable, read_label_table
from rlds_dataset_mod.mods.contract import NumpyMod, Tally
from rlds_dataset_mod.storage import locate

_USUAL_KEYS = ("language_instruction", "natural_language_instruction")
_LANGUAGE_EMBEDDING = re.compile(r"(?=.*embed).*(lang|instruction|text|task)", re.IGNORECASE)
# Spreadsheets and pandas write 7 as 007 or 7.0.
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,20})([.,]0{1,2})?")
# Keys of the tally. The last two are followed by the value that was looked up.
_MATCHED, _PARTLY_MATCHED, _UNMATCHED, _USED, _MISSED = "matched", "partly", "unmatched", "used:", "missed:"
_EXAMPLES = 5


class RelabelLanguage(NumpyMod):
    """Replaces instructions from a CSV, TSV or JSON file, whose first column holds values of `match`."""

    _depends_on_image_sizes = False

    def __init__(
        self,
        file: str | os.PathLike[str],
        match: str | None = None,
        key: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._file, self._match, self._key = locate(file), match, key
        # Read here and only here, so that workers need no file and all of them see the same labels.
        self._table = read_label_table(self._file, encoding, match, key)

    def _inputs(self) -> object:
        return self._table.digest

    def prepare(self, schema: Schema) -> Schema:
        target = self._target = schema.leaf(self._key) if self._key else _instruction_leaf(schema)
        lookup = self._lookup = schema.leaf(self._match) if self._match else target
        if not (target.is_text and _is_single(target)):
            raise RldsModError(f"{target.key} is {target.describe()}, not one text.")
        if not ((lookup.is_text or lookup.dtype.kind in "iu") and _is_single(lookup)):
            raise RldsModError(f"match: {lookup.key} is {lookup.describe()}, not one text or whole number.")
        if lookup.per_step and not target.per_step:
            raise RldsModError(f"match: {lookup.key} has a value for each step, but {target.key} has one.")
        self._labels = self._table.labels if lookup.is_text else self._by_number(lookup)
        for warning in self._table.warnings:
            self.warn(warning)
        if stale := [key for key in schema.leaves if _LANGUAGE_EMBEDDING.match(key)]:
            self.warn(
                f"{listed(stale)} is not computed again, so it is stale where the text changes. "
                "Embed the new text, or remove it with drop_features."
            )
        return schema

    def _by_number(self, lookup: Leaf) -> dict[str, str]:
        labels: dict[str, str] = {}
        for value, label in self._table.labels.items():
            number = _WHOLE_NUMBER.fullmatch(value)
            if labels.setdefault(str(int(number[1])) if number else value, label) != label:
                raise RldsModError(f"{self._file}: the number {value} is given two different labels.")
        if not any(map(_WHOLE_NUMBER.fullmatch, labels)):
            raise RldsModError(f"{lookup.key} holds whole numbers, but {self._file} has none to look up.")
        return labels

    def _process(self, episode: Episode, tally: Tally) -> bool:
        stored = np.asarray(episode.column(self._lookup).flat_values()).tolist()
        values = {
            item: comparable(item.decode(errors="replace")) if isinstance(item, bytes) else str(item)
            for item in stored
        }
        labels = {
            item: self._labels[value].encode() for item, value in values.items() if value in self._labels
        }
        tally[_UNMATCHED if not labels else _MATCHED if len(labels) == len(values) else _PARTLY_MATCHED] += 1
        tally.update({(_USED if item in labels else _MISSED) + value for item, value in values.items()})
        if labels:
            texts = np.array(episode.column(self._target).flat_values())
            if not self._lookup.per_step:
                stored *= len(texts)
            if len(stored) != len(texts):
                raise DataError(
                    f"{self._lookup.key} has {len(stored)} steps, but {self._target.key} has {len(texts)}"
                )
            texts[:] = [labels.get(item, old) for item, old in zip(stored, texts, strict=True)]
            episode.put(self._target, Column(self._target, texts))
        return True

    def _report(self, tally: Tally) -> list[str]:
        relabelled, partly = tally[_MATCHED] + tally[_PARTLY_MATCHED], tally[_PARTLY_MATCHED]
        lines = [
            f"relabelled {counted(relabelled, 'episode')}"
            + f" ({partly:,} of them on some steps only)" * bool(partly)
            + f"; {tally[_UNMATCHED]:,} matched no row and kept their text" * bool(tally[_UNMATCHED])
        ]
        if missed := [
            name.removeprefix(_MISSED) for name, _ in tally.most_common() if name.startswith(_MISSED)
        ]:
            lines.append(f"no row for {self._lookup.key} {listed(map(repr, missed), _EXAMPLES)}")
        if unused := [value for value in self._labels if not tally[_USED + value]]:
            lines.append(
                f"{counted(len(unused), 'unused row')} in {self._file.name}: "
                f"{listed(map(repr, unused), _EXAMPLES)}"
            )
        return lines


def _is_single(leaf: Leaf) -> bool:
    return leaf.kind == "tensor" and not leaf.shape and len(leaf.levels) == leaf.per_step


def _instruction_leaf(schema: Schema) -> Leaf:
    texts = [leaf for leaf in schema.leaves.values() if leaf.is_text]
    usual = [leaf for leaf in texts if leaf.path[-1] in _USUAL_KEYS]
    if len(usual) == 1:
        return usual[0]
    if usual:
        raise RldsModError(
            f"the instruction is ambiguous; choose with key= among {listed(u.key for u in usual)}."
        )
    raise RldsModError(
        f"the episodes have no {' or '.join(_USUAL_KEYS)}. Name the instruction with key=; "
        f"the text features are: {listed(leaf.key for leaf in texts)}."
    )
