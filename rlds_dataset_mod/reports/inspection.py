"""What a dataset holds, from its metadata and a sample of its episodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from rlds_dataset_mod.episodes.episode import Episode
from rlds_dataset_mod.episodes.leaf import Json, Leaf, dtype_name, fits_shape
from rlds_dataset_mod.episodes.meaning import meaning_to_json
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.sampling import sample_episodes
from rlds_dataset_mod.formats.source import Source
from rlds_dataset_mod.images.decode import ImageHeader

_EPISODES = 24
_HEADERS_AN_EPISODE = 16
_EXAMPLE_CHARACTERS = 1000


def inspect_source(source: Source, warn: Callable[[str], None]) -> Json:
    """The content of `inspect --json`, whose keys are a promise."""
    sample = _Sample(warn)
    for episode in sample_episodes(source, 1, _EPISODES, warn):
        sample.add(episode)
    for key, headers in sample.headers.items():
        declared = source.schema.leaves[key].shape[:2]
        for height, width in sorted({(header.height, header.width) for header in headers}):
            if not fits_shape((height, width), declared):
                warn(f"{key} is declared {declared[0]}x{declared[1]} but stored as {height}x{width}.")
    steps = sample.step_counts
    return {
        "name": str(source.name),
        "path": str(source.folder),
        "splits": {
            split: {
                "episodes": sum(shard.episodes for shard in shards),
                "shards": len(shards),
                "missing_shards": sum(shard.size is None for shard in shards),
                "bytes": sum(shard.size or 0 for shard in shards),
            }
            for split, shards in source.splits.items()
        },
        "sampled_episodes": sample.episodes,
        "steps_per_episode": (
            {"min": min(steps), "mean": sum(steps) / len(steps), "max": max(steps)} if steps else None
        ),
        "features": {key: sample.describe(leaf) for key, leaf in source.schema.leaves.items()},
        "meaning": meaning_to_json(source.schema),
        "provenance": source.provenance,
    }


class _Sample:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.episodes = 0
        self.step_counts: list[int] = []
        self.headers: dict[str, set[ImageHeader]] = defaultdict(set)
        self._bytes: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._warn = warn

    def add(self, episode: Episode) -> None:
        self.episodes += 1
        faults = []
        for leaf in episode.schema.leaves.values():
            try:
                self._add_feature(episode, leaf)
            except DataError as error:
                faults.append(f"key {leaf.key}: {str(error).removeprefix(f'key {leaf.key}: ')}")
        try:
            if episode.schema.is_rlds:
                self.step_counts.append(episode.num_steps)
        except DataError as error:
            faults.append(str(error))
        if faults:
            self._warn(f"split {episode.split}, episode {episode.index}: {faults[0]}.")

    def _add_feature(self, episode: Episode, leaf: Leaf) -> None:
        self._bytes[leaf.key] += episode.store.size(leaf)
        if leaf.kind == "image":
            cells = episode.column(leaf).cells()
            for cell in cells[:: max(len(cells) // _HEADERS_AN_EPISODE, 1)]:
                self.headers[leaf.key].add(cell.header() or ImageHeader("raw", *cell.value().shape[:3]))
        elif leaf.is_text and not leaf.shape and leaf.key not in self._examples:
            texts = np.asarray(episode.column(leaf).flat_values())
            if text := next(filter(None, texts.flat), None):
                self._examples[leaf.key] = text.decode(errors="replace")[:_EXAMPLE_CHARACTERS]

    def describe(self, leaf: Leaf) -> Json:
        total = self._bytes.total()
        feature: Json = {
            "kind": leaf.kind,
            "sequences": [level.length for level in leaf.levels],
            "byte_share": self._bytes[leaf.key] / total if total else None,
        }
        if leaf.kind != "opaque":
            encoding = None if leaf.encoding in ("", "none") else leaf.encoding
            feature |= {"shape": list(leaf.shape), "dtype": dtype_name(leaf.dtype), "encoding": encoding}
        if leaf.kind == "image":
            stored = sorted({header[:3] for header in self.headers.get(leaf.key, ())})
            feature["stored"] = [dict(zip(("format", "height", "width"), s, strict=True)) for s in stored]
            # A camera's declared encoding is only what it would get in RLDS.
            if codecs := {header[0] for header in stored} - {"jpeg", "png", "raw"}:
                feature["encoding"] = min(codecs)
        if leaf.key in self._examples:
            feature["example"] = self._examples[leaf.key]
        return feature
