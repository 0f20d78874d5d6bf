"""The one schema of a merge, or a table of what stands in its way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rlds_dataset_mod.console import aligned
from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import RldsModError, listed
from rlds_dataset_mod.pipeline.merged_meaning import with_merged_meaning
from rlds_dataset_mod.storage.json_files import digest

_ABSENT = "absent"


def uncommon_keys(schemas: Sequence[Schema]) -> list[list[str]]:
    """For each schema, its keys that some other lacks."""
    common = set.intersection(*(set(schema.leaves) for schema in schemas))
    if not common:
        raise RldsModError("The sources have no key in common, so --keep_common would leave nothing.")
    return [[key for key in schema.leaves if key not in common] for schema in schemas]


def merged_schema(schemas: Sequence[Schema], labels: Sequence[str]) -> Schema:
    """The first one's docs are kept."""
    merged, rows, cures = list[Leaf](), list[tuple[str, str, str]](), list[str]()
    for key in sorted({key for schema in schemas for key in schema.leaves}):
        found = [schema.leaves.get(key) for schema in schemas]
        present = [leaf for leaf in found if leaf]
        # An image that declares no format may hold either, so it has room for the other sources' images.
        if any(leaf.kind == "image" and not leaf.encoding for leaf in present):
            found = [_without_format(leaf) if leaf and leaf.kind == "image" else leaf for leaf in found]
        if len(set(map(_signature, found))) > 1:
            rows += _rows(key, found, labels)
            cures += _cures(found)
        elif found[0]:
            merged.append(found[0].replace(channels_flipped=all(leaf.channels_flipped for leaf in present)))
    if rows:
        table = aligned([("Key", "Is", "In"), *rows])
        raise RldsModError("\n".join(["The sources' schemas differ:", *table, *dict.fromkeys(cures)]))
    return with_merged_meaning(schemas[0].replace(*merged), schemas, labels)


def _without_format(leaf: Leaf) -> Leaf:
    return leaf.replace(encoding="", format_chosen=False)


def _signature(leaf: Leaf | None) -> tuple:
    return (_describe(leaf), leaf and (leaf.path, leaf.levels, *leaf.label_names))


def _describe(leaf: Leaf | None) -> str:
    if leaf is None:
        return _ABSENT
    text = leaf.describe()
    if "classLabel" in leaf.spec and leaf.label_names:
        # The hash tells long lists apart that begin alike.
        more = f", hash {digest(leaf.label_names)[:6]}" * (len(leaf.label_names) > 8)
        text = f"ClassLabel({listed(leaf.label_names, 8)}{more})"
    elif "classLabel" in leaf.spec:
        text = f"ClassLabel({leaf.spec['classLabel'].get('numClasses', 0)} classes)"
    elif "audio" in leaf.spec:
        text += f", audio at {leaf.spec['audio'].get('sampleRate', 'any')} Hz"
    elif leaf.kind == "opaque":
        text += f", hash {digest({k: v for k, v in leaf.spec.items() if k != 'description'})[:6]}"
    if lengths := [level.length for level in leaf.levels if level.length is not None]:
        text += f", of fixed length {listed(lengths)}"
    if leaf.per_step and not leaf.levels[0].is_dataset:
        text += ", in a Sequence of steps"
    return text + ", optional" * leaf.is_optional


def _rows(key: str, found: Sequence[Leaf | None], labels: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    kinds: dict[tuple, list[str]] = {}
    for leaf, label in zip(found, labels, strict=True):
        kinds.setdefault(_signature(leaf), []).append(label)
    for number, (signature, names) in enumerate(kinds.items()):
        yield "" if number else key, signature[0], listed(names, 4)


def _cures(found: Sequence[Leaf | None]) -> Iterator[str]:
    present = [leaf for leaf in found if leaf]
    if len(present) < len(found):
        yield (
            "Add --keep_common to drop the keys that not all have. To keep one, give that source "
            "rename_feature or add_constant as a mod of its own in a mix file."
        )
    if len(set(map(_signature, present))) == 1:
        return
    kinds = {leaf.kind for leaf in present}
    if kinds == {"image"} and len({leaf.shape[:2] for leaf in present}) > 1:
        yield "Give the cameras one size with --mods='resize_and_jpeg_encode(size=256)'."
    elif "image" in kinds and len({(leaf.shape, leaf.dtype) for leaf in present}) == 1:
        yield "Give the images one format with the mod encode_images."
    elif kinds == {"tensor"} and all(leaf.is_numeric for leaf in present) and _differ(present, "dtype"):
        yield "Give the numbers one dtype with the mod cast_features."
    elif kinds == {"tensor"} and _differ(present, "encoding"):
        yield "Store the tensors alike with the mod compress_tensors."
    elif any("classLabel" in leaf.spec for leaf in present):
        yield "A class label's number would mean another class in each source. Drop it with drop_features."
    else:
        yield "Drop a key that cannot be made alike with drop_features, or change it with a mod."


def _differ(leaves: Sequence[Leaf], attribute: str) -> bool:
    return len({getattr(leaf, attribute) for leaf in leaves}) > 1
