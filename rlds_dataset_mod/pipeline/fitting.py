"""Fits the mods to each source, and makes one chain and one schema of the results."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from rlds_dataset_mod.console import Console
from rlds_dataset_mod.engine.options import Options
from rlds_dataset_mod.episodes.meaning import describe_roles, with_overrules, with_overrules_that_fit
from rlds_dataset_mod.episodes.schema import Schema, describe_changes
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.formats.identities import read_identities
from rlds_dataset_mod.formats.merged import Member, MemberStarts, MergedSource, MergeSettings, members_of
from rlds_dataset_mod.formats.selection import Selection
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.formats.stored_sizes import with_stored_sizes
from rlds_dataset_mod.mods.builtin.choosing import DropDuplicates
from rlds_dataset_mod.mods.builtin.structure import DropFeatures
from rlds_dataset_mod.mods.chain import Chain, depends_on_image_sizes
from rlds_dataset_mod.mods.first_pass import LooksFirst, PassState
from rlds_dataset_mod.mods.loading.choice import ChosenMod
from rlds_dataset_mod.mods.source_splits import SourceSplits, SplitAwareFilter
from rlds_dataset_mod.pipeline.merged_chain import MergedChain
from rlds_dataset_mod.pipeline.merged_meaning import refuse_hidden_orders
from rlds_dataset_mod.pipeline.merged_schema import merged_schema, uncommon_keys
from rlds_dataset_mod.pipeline.source_name import StoreSourceName, full_keys

# A mod in a member's chain, with its position among the job's mods. Those that a flag adds have none.
_Step = tuple[int | None, ChosenMod]


def fit_mods(
    source: Source, selection: Selection, chosen: Sequence[ChosenMod], options: Options, console: Console
) -> Chain:
    """Its `output` has the meaning that the flags give. Refuses sources that differ after the mods."""
    is_merge = isinstance(source, MergedSource)
    settings = source.settings if isinstance(source, MergedSource) else MergeSettings([0])
    chosen = [_with_attributes(item, LooksFirst, _pass=PassState()) for item in chosen]
    shared = _shared_steps(source, selection, chosen, settings)
    fits = [
        _MemberFit(member, selection, steps + shared, options, console, is_merge)
        for member, steps in zip(
            members_of(source), _own_steps(source, selection, chosen, settings), strict=True
        )
    ]
    # A mod that remembers episodes must be one mod for all sources, so it is fitted after they are joined.
    tail = _from_first_sequential(fits, shared) if len(fits) > 1 else []
    if tail:
        for fit in fits:
            fit.refit(fit.steps[: -len(tail)])
    if settings.keep_common:
        for fit, keys in zip(fits, uncommon_keys([fit.chain.output for fit in fits]), strict=True):
            if keys:
                fit.refit([*fit.steps, (None, ChosenMod("--keep_common", DropFeatures(keys), {}))])
    outputs, labels = [fit.output(options) for fit in fits], [fit.member.label for fit in fits]
    output = outputs[0]
    if len(fits) > 1:
        output = merged_schema(outputs, labels)
        refuse_hidden_orders([fit.chain for fit in fits], settings.own_mods, labels)
    if tail:
        joined = Chain([item for _, item in tail], output, console, bool(options.fps))
        output = joined.output
        for fit in fits:
            fit.chain.extend(joined)
            fit.steps += tail
    # What fitted no source before the mods must fit now.
    names = [text for text in options.names if all(text in fit.later_names for fit in fits)]
    roles = [text for text in options.roles if all(text in fit.later_roles for fit in fits)]
    output = with_overrules(output, options.fps, options.robot, names, roles)
    _describe(fits, output, console)
    if not is_merge:
        fits[0].chain.output = output
        return fits[0].chain
    positions = [[position for position, _ in fit.steps] for fit in fits]
    return MergedChain([fit.chain for fit in fits], positions, MemberStarts.of(source), output)


class _MemberFit:
    def __init__(
        self,
        member: Member,
        selection: Selection,
        steps: list[_Step],
        options: Options,
        console: Console,
        is_merge: bool,
    ) -> None:
        self.member, self._is_merge, self._rate_is_given = member, is_merge, bool(options.fps)
        self._console = _MemberConsole(label=member.label, of_the_merge=console) if is_merge else console
        schema = member.source.schema
        if depends_on_image_sizes([item for _, item in steps]):
            shards = member.own([shard for shards in selection.shards.values() for shard in shards])
            with self._naming_the_member():
                schema = with_stored_sizes(member.source, shards, self._console.warn)
        self._input, self.later_names, self.later_roles = with_overrules_that_fit(
            schema, options.names, options.roles
        )
        for key, leaf in schema.leaves.items():
            stored, given = leaf.names or (), self._input.leaves[key].names or ()
            if stored != given and sorted(stored) == sorted(given):
                self._console.warn(
                    f"--names gives {key} its own names in another order ({':'.join(stored)} before), and "
                    "moves no value. To move the values too, use the mod reorder_dimensions instead."
                )
        self.refit(steps)

    def refit(self, steps: list[_Step]) -> None:
        with self._naming_the_member():
            self.chain = Chain([item for _, item in steps], self._input, self._console, self._rate_is_given)
        self.steps = steps

    def output(self, options: Options) -> Schema:
        """With the flags applied, so that they can settle a difference between sources."""
        schema = with_overrules_that_fit(self.chain.output, self.later_names, self.later_roles)[0]
        return with_overrules(schema, options.fps, options.robot)

    @contextmanager
    def _naming_the_member(self) -> Iterator[None]:
        try:
            yield
        except RldsModError as error:
            if not self._is_merge:
                raise
            raise type(error)(f"In {self.member.label}: {error}") from error.__cause__


@dataclass(kw_only=True)
class _MemberConsole(Console):
    """Says which source a line is about, and says it once however often the mods are fitted."""

    label: str
    of_the_merge: Console
    said: set[str] = field(default_factory=set)

    def say(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.of_the_merge.say(f"{self.label}: {text}")

    def warn(self, text: str) -> None:
        self.of_the_merge.warn(f"{self.label}: {text}")


def _own_steps(
    source: Source, selection: Selection, chosen: Sequence[ChosenMod], settings: MergeSettings
) -> Iterator[list[_Step]]:
    """Each member's own mods, and then its name, so that the shared mods can read that."""
    edges = itertools.pairwise([0, *itertools.accumulate(settings.own_mods)])
    for member, (start, stop) in zip(members_of(source), edges, strict=True):
        own = _knowing_splits(chosen[start:stop], member.source, selection, member.starts)
        steps: list[_Step] = list(enumerate(own, start))
        if key := settings.source_key:
            steps.append((None, ChosenMod("--source_key", StoreSourceName(key, member.label), {})))
        yield steps


def _shared_steps(
    source: Source, selection: Selection, chosen: Sequence[ChosenMod], settings: MergeSettings
) -> list[_Step]:
    start, shared = sum(settings.own_mods), _knowing_splits(chosen, source, selection, {})
    if isinstance(source, MergedSource):
        of_the_merge = {"_ignored_keys": full_keys(settings.source_key), "_with_image_edits": start > 0}
        shared = [_with_attributes(item, DropDuplicates, **of_the_merge) for item in shared]
    return list(enumerate(shared))[start:]  # type: ignore[return-value]


def _from_first_sequential(fits: Sequence[_MemberFit], shared: list[_Step]) -> list[_Step]:
    sequential = {
        position: stage
        for fit in fits
        for (position, _), stage in zip(fit.steps, fit.chain.stages, strict=True)
        if stage.sequential_because
    }
    positions = [position for position, _ in shared]
    for position, stage in sequential.items():
        if stage.sees_whole_split and position not in positions:
            raise RldsModError(
                f"{stage.name} gets a whole split at once, so it cannot be a mod of one source of a merge. "
                "Apply it to that source first, or make it a mod of the merge."
            )
    return next((shared[at:] for at, position in enumerate(positions) if position in sequential), [])


def _knowing_splits(
    chosen: Sequence[ChosenMod], source: Source, selection: Selection, starts: Mapping[str, int]
) -> list[ChosenMod]:
    indexes = {s: range(starts.get(s, 0), starts.get(s, 0) + source.count(s)) for s in source.splits}
    read = [split for split in selection.shards if split in indexes]
    splits = SourceSplits(indexes, read, _NumberedIds(source))
    return [_with_attributes(item, SplitAwareFilter, _splits=splits) for item in chosen]


class _NumberedIds:
    """Reads them once, if a mod asks while it is fitted. Workers get none of it."""

    def __init__(self, source: Source) -> None:
        self._read = cache(partial(read_identities, source))

    def __call__(self) -> dict[tuple[str, int], str]:
        return {place: identity.id for place, identity in self._read().items()}

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (dict,)


def _with_attributes(item: ChosenMod, kind: type, **attributes: object) -> ChosenMod:
    """Sets them on a copy of a mod of this `kind`, since the caller's instance may serve other jobs."""
    if not isinstance(item.mod, kind):
        return item
    mod = copy.copy(item.mod)
    vars(mod).update(attributes)
    return dataclasses.replace(item, mod=mod)


def _describe(fits: Sequence[_MemberFit], output: Schema, console: Console) -> None:
    labels_by_text: dict[str, list[str]] = {}
    for fit in fits:
        changes = describe_changes(fit.member.source.schema, fit.chain.output)
        text = "\n  ".join(["Schema changes:", *changes]) if changes else "The schema does not change."
        labels_by_text.setdefault(text, []).append(fit.member.label)
    for text, labels in labels_by_text.items():
        if any(fit.steps or fit.chain.input.leaves != fit.member.source.schema.leaves for fit in fits):
            console.say(text if len(labels_by_text) == 1 else f"{listed(labels, 4)}: {text}")
    if roles := describe_roles(output):
        console.say(roles)
