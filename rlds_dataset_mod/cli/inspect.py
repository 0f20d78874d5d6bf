"""`rlds-mod inspect`."""

from __future__ import annotations

import argparse
import itertools
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rlds_dataset_mod.cli.flags import SOURCE_FLAGS, add_dataset, dataset_of, options_of
from rlds_dataset_mod.console import Console, aligned, counted, format_bytes, show
from rlds_dataset_mod.errors import listed

if TYPE_CHECKING:
    from rlds_dataset_mod.episodes.leaf import Json, Path
    from rlds_dataset_mod.episodes.schema import Schema

_EXAMPLE_CHARACTERS = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser, SOURCE_FLAGS)
    parser.add_argument("--json", action="store_true", help="Print JSON, for scripts.")
    parser.add_argument("--preview", metavar="FILE.png", help="Draw each camera over a few episodes.")


def run(arguments: argparse.Namespace) -> int:
    from rlds_dataset_mod.formats.registry import open_source
    from rlds_dataset_mod.reports.inspection import inspect_source

    console = Console(quiet=arguments.json)
    source = open_source(dataset_of(arguments), arguments.data_dir, options_of(arguments))
    report = inspect_source(source, console.warn)
    show(json.dumps(report, indent=2) if arguments.json else "\n".join(_lines(report, source.schema)))
    console.report(source.notes, source.warnings)
    if arguments.preview:
        from rlds_dataset_mod.reports.contact_sheet import write_contact_sheet

        write_contact_sheet(source, arguments.preview, console)
    return 0


def _lines(report: Json, schema: Schema) -> Iterator[str]:
    from rlds_dataset_mod.episodes.meaning import describe_roles

    yield f"{report['name']} in {report['path']}\n\nSplits"
    yield from aligned(
        [
            name,
            counted(split["episodes"], "episode"),
            counted(split["shards"], "shard"),
            format_bytes(split["bytes"]),
            f"{split['missing_shards']:,} of the shards missing" if split["missing_shards"] else "",
        ]
        for name, split in report["splits"].items()
    )
    sample = counted(report["sampled_episodes"], "episode")
    if steps := report["steps_per_episode"]:
        spread = "{min} to {max} steps, mean {mean:.1f}" if steps["min"] < steps["max"] else "{min} steps"
        sample += f" of {spread.format(**steps)}"
    yield f"\nFeatures, with their share of the bytes in a sample of {sample}"
    yield from aligned(_tree(schema, report["features"], (), ""))
    stated = {
        "Steps a second": schema.fps,
        "Steps a second, assumed": schema.assumed_fps,
        "Robot": schema.robot,
    }
    named = {f"Names of {key}": listed(leaf.names) for key, leaf in schema.leaves.items() if leaf.names}
    meaning = [f"{name}: {value}" for name, value in (stated | named).items() if value]
    if meaning := [*meaning, *filter(None, [describe_roles(schema)])]:
        yield from ["\nMeaning", *(f"  {line}" for line in meaning)]
    if provenance := report["provenance"]:
        yield "\nHistory, oldest first"
        yield from _history([*provenance["history"], provenance], "  ")
    else:
        yield "\nNo history: this tool did not write the dataset."


def _tree(schema: Schema, features: Json, path: Path, indent: str) -> Iterator[list[str]]:
    for node in schema.children(path):
        if leaf := schema.leaves.get(node.key):
            feature = features[leaf.key]
            share = "" if feature["byte_share"] is None else f"{feature['byte_share']:6.1%}"
            yield [
                indent + node.path[-1],
                share,
                leaf.replace(encoding=feature.get("encoding") or leaf.encoding).describe(),
                _as_stored(feature),
            ]
        else:
            yield [f"{indent}{node.path[-1]}/", "", "", ""]
            yield from _tree(schema, features, node.path, indent + "  ")


def _as_stored(feature: Json) -> str:
    if stored := feature.get("stored"):
        return "stored as " + listed(("{height}x{width} {format}".format(**image) for image in stored), 3)
    text = feature.get("example", "")
    half = _EXAMPLE_CHARACTERS // 2  # Both ends, since a path says most at its end.
    return text and repr(text if len(text) <= _EXAMPLE_CHARACTERS else f"{text[:half]}...{text[-half:]}")


def _history(conversions: list[Json], indent: str) -> Iterator[str]:
    for provenance in conversions:
        yield indent + _headline(provenance)
        # The mods of a merge begin with each source's own.
        mods = map(_call, provenance["mods"])
        merged = provenance["source"].get("merged", [])
        own_mods = merged and (provenance["job"]["source"].get("own_mods") or [0] * len(merged))
        for member, count in zip(merged, own_mods, strict=True):
            spans = [f"{split} {a:,} to {b - 1:,}" for split, (a, b) in member["indexes"].items() if a < b]
            yield f"{indent}  {member['label']} ({member['path']}): {listed(spans)}"
            yield from _history(member["history"], indent + "    ")
            yield from (f"{indent}    then {mod}" for mod in itertools.islice(mods, count))
        yield from (f"{indent}  {mod}" for mod in mods)


def _headline(provenance: Json) -> str:
    source, splits = provenance["source"], provenance["splits"].values()
    read, written, skipped = (
        sum(s[key] for s in splits) for key in ("episodes_in", "episodes_out", "skipped")
    )
    if "merged" in source:
        origin = f"of {read:,} in a merge of {counted(len(source['merged']), 'dataset')}"
    elif "name" in source:
        origin = f"of {read:,} in {source['name']} ({source['path']})"
    else:
        origin = "from a generator"
    tool, damage = provenance["tool"], f", skipping {skipped:,} as damaged" if skipped else ""
    return f"{tool['name']} {tool['version']} wrote {counted(written, 'episode')} {origin}{damage}"


def _call(mod: Json) -> str:
    given = (f"{name}={value!r}" for name, value in mod["parameters"].items() if value is not None)
    return f"{mod['name']}({', '.join(given)})"
