"""Several datasets as one source: their splits are joined by name, and the indexes run on."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlds_dataset_mod.console import counted, format_bytes
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.source import DatasetName, Shard, Source, Span
from rlds_dataset_mod.storage import Location


@dataclass(frozen=True)
class MergeSettings:
    # The job's mods are each member's own, as many as this says, followed by those that all of them share.
    own_mods: Sequence[int]
    keep_common: bool = False
    source_key: str | None = None

    def identity(self) -> Json:
        settings = {**vars(self), "own_mods": any(self.own_mods) and list(self.own_mods)}
        return {key: value for key, value in settings.items() if value}


@dataclass(frozen=True)
class Member:
    source: Source
    label: str  # The shortest name that tells it from the others.
    starts: Mapping[str, int]  # The merged index of its first episode, for each of its splits.

    def indexes(self, split: str) -> range:
        if split not in self.starts:
            return range(0)
        return range(self.starts[split], self.starts[split] + self.source.count(split))

    def own(self, shards: Sequence[Shard]) -> list[Shard]:
        """Those of a merged split's shards that are this member's."""
        indexes = {split: self.indexes(split) for split in {shard.split for shard in shards}}
        return [shard for shard in shards if shard.first_index in indexes[shard.split]]


@dataclass(frozen=True, kw_only=True)
class MergedSource(Source):
    """`folder` and `schema` are the first member's. Each episode must be opened with its own member's."""

    members: Sequence[Member]
    settings: MergeSettings

    def identity(self) -> Json:
        labels = {"labels": [member.label for member in self.members]} if self.settings.source_key else {}
        members = {f"{n}": member.source.identity() for n, member in enumerate(self.members, 1)}
        return {"merged": members, **labels, **self.settings.identity()}

    def headline(self, episodes: int, size: float) -> str:
        return (
            f"{counted(len(self.members), 'dataset')} ({counted(episodes, 'episode')}, {format_bytes(size)})"
        )

    def folders(self) -> list[Location]:
        return [folder for member in self.members for folder in member.source.folders()]

    def describe(self) -> Json:
        described = [member.source.describe() for member in self.members]
        return {
            "name": " + ".join(member.label for member in self.members),
            "path": " + ".join(found["path"] for found in described),
            "merged": [
                {**found, "label": member.label, "indexes": _indexes(member), "history": _history(member)}
                for member, found in zip(self.members, described, strict=True)
            ],
        }

    def describe_missing(self, missing: list[Shard]) -> str:
        return "\n".join(
            member.source.describe_missing(own) for member in self.members if (own := member.own(missing))
        )

    def as_in_earlier_release(self) -> Source:
        sources = [member.source.as_in_earlier_release() for member in self.members]
        return merge_sources(sources, self.name.name, self.settings)


@dataclass(frozen=True)
class MemberStarts:
    """Small enough to send to workers, unlike the sources."""

    starts: Sequence[Mapping[str, int]]

    @classmethod
    def of(cls, source: Source) -> MemberStarts:
        return cls([member.starts for member in members_of(source)])

    def member_at(self, split: str, index: int) -> int:
        """The position of the member that holds this episode."""
        # The last to start at or before it, which passes over members whose split is empty.
        return max(n for n, starts in enumerate(self.starts) if starts.get(split, index + 1) <= index)


def members_of(source: Source) -> Sequence[Member]:
    """A plain dataset is a merge of one."""
    if isinstance(source, MergedSource):
        return source.members
    return [Member(source, source.name.name, dict.fromkeys(source.splits, 0))]


def cut_between_members(source: Source, spans: Sequence[Span]) -> list[Span]:
    """A task holds its first episode to the schema, so each member must begin one."""
    cut, members = [], members_of(source)
    for split, start, stop in spans:
        starts = {member.starts.get(split, 0) for member in members}
        edges = [start, *sorted(edge for edge in starts if start < edge < stop), stop]
        cut += [Span(split, *pair) for pair in itertools.pairwise(edges)]
    return cut


def merge_sources(sources: Sequence[Source], name: str, settings: MergeSettings) -> MergedSource:
    members, splits, counts = [], dict[str, list[Shard]](), Counter[str]()
    for source, label in zip(sources, _labels(sources), strict=True):
        members.append(Member(source, label, {split: counts[split] for split in source.splits}))
        for split, shards in source.splits.items():
            splits.setdefault(split, []).extend(
                dataclasses.replace(shard, first_index=shard.first_index + counts[split]) for shard in shards
            )
            counts[split] += source.count(split)
    first = sources[0]
    return MergedSource(
        folder=first.folder,
        name=DatasetName(name, None, first.name.version),
        schema=first.schema,
        splits=splits,
        info=_info(members, name),
        written_as=first.written_as if len({source.written_as for source in sources}) == 1 else None,
        notes=[
            *(
                f"  {member.label}: {_describe_counts(member.source)} in {member.source.folder}"
                for member in members
            ),
            *(f"{member.label}: {note}" for member in members for note in member.source.notes),
        ],
        warnings=[f"{member.label}: {text}" for member in members for text in member.source.warnings],
        members=members,
        settings=settings,
    )


def _labels(sources: Sequence[Source]) -> list[str]:
    """Names if those differ, then names with versions, and then with the folders above them."""
    paths = [source.folder.url for source in sources]
    names = [str(source.name) for source in sources]
    spellings = [[name.partition(":")[0] for name in names], names]
    above = [
        [part for part in path.split("/") if part not in (s.name.name, s.name.config, s.name.version)]
        for path, s in zip(paths, sources, strict=True)
    ]
    for depth in range(1, max(map(len, above))):
        spellings.append(
            ["/".join([*parts[-depth:], name]) for parts, name in zip(above, spellings[0], strict=True)]
        )
    return next((labels for labels in spellings if len(set(labels)) == len(set(paths))), paths)


def _info(members: Sequence[Member], name: str) -> Json:
    """Each source's authors keep their citation and their licence."""
    infos = [member.source.info for member in members]

    def joined(texts: Sequence[str | None]) -> str:
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    licence = joined([info.get("redistributionInfo", {}).get("license") for info in infos])
    info = {
        "name": name,
        "version": members[0].source.name.version,
        "description": joined([info.get("description") for info in infos]),
        "citation": joined([info.get("citation") for info in infos]),
        "redistributionInfo": licence and {"license": licence},
    }
    return {key: value for key, value in info.items() if value}


def _describe_counts(source: Source) -> str:
    return listed(f"{split} {source.count(split):,}" for split in source.splits)


def _indexes(member: Member) -> Json:
    return {split: [member.indexes(split).start, member.indexes(split).stop] for split in member.starts}


def _history(member: Member) -> list[Json]:
    provenance = member.source.provenance
    if provenance is None:
        return []
    latest = {name: value for name, value in provenance.items() if name not in ("history", "shards")}
    return [*provenance["history"], latest]
