"""A file or folder of HDF5 recordings as a Source."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, TypeVar

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.hdf5 import remarks
from rlds_dataset_mod.formats.hdf5.demo import Demo, open_demo
from rlds_dataset_mod.formats.hdf5.episode import INSTRUCTION, Hdf5Episode, read_episode
from rlds_dataset_mod.formats.hdf5.features import (
    Plan,
    infer_features,
    plan_arrays,
    refuse_unmatched,
    with_dimension_names,
)
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.hdf5.finding import SUFFIXES, by_number, find_files
from rlds_dataset_mod.formats.hdf5.instructions import FILE_NAME, INSTRUCTION_NAMES, LANGUAGE_RAW
from rlds_dataset_mod.formats.hdf5.keys import NamedKeys
from rlds_dataset_mod.formats.hdf5.layouts import Contents, holds_no_demos, survey
from rlds_dataset_mod.formats.hdf5.shard import Hdf5Shard, Reading
from rlds_dataset_mod.formats.hdf5.splits import (
    TRAIN,
    groups_by_split,
    mask_notes,
    mask_warnings,
    rename_masks,
)
from rlds_dataset_mod.formats.hdf5.unknown_layout import unknown_layout
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.python.pictures import image_file
from rlds_dataset_mod.formats.python.recording import STEPS, key_of
from rlds_dataset_mod.formats.source import DatasetName, Shard, Source
from rlds_dataset_mod.storage import Entry, Location
from rlds_dataset_mod.storage.json_files import digest

VERSION = "1.0.0"
_SAMPLED_DEMOS = 32  # Listing the arrays of every demo would take minutes in a large source.
_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True)
class Hdf5Source(Source):
    READ_FLAGS: ClassVar[Sequence[str]] = ("instruction", "bgr_jpeg", "hdf5_episodes", "hdf5_keys", "fps")

    settings: Json  # What else decides the values that are read. Each key is there only when it is set.
    index: str  # A hash of which groups of which files are in each split.
    options: FormatOptions

    def as_in_earlier_release(self) -> Hdf5Source:
        """0.2.0 kept attributes only as JSON, and read no layout that flags describe."""
        if (
            "attributes_as_features" not in self.settings
            or self.options.hdf5_keys
            or self.options.hdf5_episodes
        ):
            return self
        source = open_recordings(self.folder, self.options, with_attributes=False)
        warning = (
            "this job was begun by release 0.2.0, so these attributes do not become features: "
            f"{listed(self.settings['attributes_as_features'])}. A new --target_dir gets them."
        )
        return replace(source, warnings=[*source.warnings, warning])

    def identity(self) -> Json:
        features = {key: leaf.describe() for key, leaf in self.schema.leaves.items()}
        return {"name": self.name.name, "metadata": digest([self.index, features]), **self.settings}


class _File(NamedTuple):
    location: Location
    entry: Entry
    contents: Contents | None = None  # None if it is damaged, empty, or of no known layout.
    fault: str | None = None
    is_empty: bool = False


def open_recordings(location: Location, options: FormatOptions, with_attributes: bool = True) -> Hdf5Source:
    keys, instruction = NamedKeys.parse(options.hdf5_keys), options.instruction or ""
    found = sorted(find_files(location), key=lambda file: by_number(file[0]))
    files = {path: _survey_file(file, entry, location, options) for path, file, entry in found}
    known = {path: file.contents for path, file in files.items() if file.contents}
    unread = {path: file for path, file in files.items() if not (file.contents or file.fault)}
    if not known:
        raise _nothing_to_read(files, location, options.hdf5_episodes)
    rename_masks(known.values(), keys.splits)

    demos = _sample(files, location, keys)
    if not with_attributes:
        demos = [replace(d, arrays={n: a for n, a in d.arrays.items() if not a.is_attribute}) for d in demos]
    plan = plan_arrays(demos, keys.features, bool(options.hdf5_episodes))
    example = _first_sound(demos, plan, instruction)
    state_shapes = {shape for contents in known.values() for shape in contents.state_shapes}
    inferred = infer_features(demos, plan, example, state_shapes)
    schema, disputed = with_dimension_names(inferred.schema, demos, plan)
    fps = _agreed(contents.fps for contents in known.values())
    schema = schema.with_meaning(fps=fps, robot=_agreed(contents.robot for contents in known.values()))

    jpegs = tuple(
        feature.leaf.key
        for path, feature in inferred.features.items()
        if (feature.leaf.encoding, feature.leaf.shape[2:]) == ("jpeg", (3,))
        and image_file(example.recording[path][0])
    )
    unusable = sorted({name for demo in demos for name in demo.unusable})
    left_out = frozenset([*unusable, *(key_of(array.stored) for array in plan.rare.values())])
    swapped = jpegs if options.bgr_jpeg else ()
    reading = Reading(
        location, keys.features, plan.placements, inferred.features, left_out, instruction, swapped
    )
    # Links may lead into the files that hold no episodes themselves.
    linked = digest([file.entry for file in unread.values()]) if unread else ""

    layouts = {contents.layout for contents in known.values()}
    notes = [
        f"{counted(len(known), 'HDF5 file')} in the layout of {' and '.join(sorted(layouts))}. "
        f"Features, inferred from {counted(len(demos), 'demo')}:\n{inferred.table(example.origins)}",
        *mask_notes(known.values()),
        *remarks.layout_notes(layouts, schema, keys, jpegs, options.bgr_jpeg),
        *remarks.instruction_notes(known),
    ]
    warnings = [
        *inferred.warnings,
        *_unread_warnings(unread, options.hdf5_episodes),
        *remarks.layout_warnings(known, keys),
        *remarks.plan_warnings(plan),
        *remarks.instruction_warnings(known, keys, instruction),
        *mask_warnings(known),
    ]
    if unusable:
        warnings.append(f"these are left out, being empty or of a type that RLDS lacks: {listed(unusable)}.")
    if disputed:
        warnings.append(
            f"the demos name the dimensions of {listed(disputed)} differently; check their order."
        )
    if options.bgr_jpeg and not jpegs:
        warnings.append("--bgr_jpeg changes nothing, as no frames are stored as JPEG.")
    settings = {
        "instruction": instruction,
        "bgr_jpeg": options.bgr_jpeg,
        "fps": options.fps,
        "hdf5_episodes": options.hdf5_episodes,
        "hdf5_keys": keys.identity(),
        # The hash of the features covers these too, but cannot say why an older release's work differs.
        "attributes_as_features": [
            key_of(name)
            for name, array in sorted(demos[0].arrays.items())
            if array.is_attribute and name in plan.placements
        ],
        "instructions_from": _newer_instruction_origins(known, plan),
    }
    name = _dataset_name(location)
    return Hdf5Source(
        folder=location,
        name=DatasetName(name, None, VERSION),
        schema=schema,
        splits=_shards(files, reading, linked),
        info={"name": name, "version": VERSION},
        notes=notes,
        warnings=warnings,
        settings={key: value for key, value in settings.items() if value},
        options=options,
        index=digest({path: groups_by_split(contents) for path, contents in known.items()}),
    )


def _survey_file(location: Location, entry: Entry, source: Location, options: FormatOptions) -> _File:
    try:
        with damage_reported(str(location)):
            file = Hdf5File(location, entry.size, source)
            if holds_no_demos(file):
                return _File(location, entry, is_empty=True)
            return _File(location, entry, survey(file, options.hdf5_episodes, options.instruction or ""))
    except DataError as error:
        return _File(location, entry, fault=str(error))


def _nothing_to_read(files: Mapping[str, _File], source: Location, pattern: str | None) -> RldsModError:
    if faults := [f"{file.fault}." for file in files.values() if file.fault]:
        return DataError(listed(faults, 20, "\n"))
    for file in files.values():
        if not file.is_empty:
            with damage_reported(str(file.location)):
                return unknown_layout(Hdf5File(file.location, file.entry.size, source), source, pattern)
    return RldsModError(
        f"There are no demos in {listed((file.location for file in files.values()), 10)}. "
        "A recorder leaves such a file when it saves no episode."
    )


def _unread_warnings(files: Mapping[str, _File], pattern: str | None) -> Iterator[str]:
    if empty := [path for path, file in files.items() if file.is_empty]:
        yield f"these files hold no demos: {listed(empty, 10)}."
    if unknown := [path for path, file in files.items() if not file.is_empty]:
        cause = "have no group that --hdf5_episodes matches" if pattern else "are in no known layout"
        yield f"these files {cause}, so they give no episodes: {listed(unknown, 10)}."


def _sample(files: Mapping[str, _File], source: Location, keys: NamedKeys) -> list[Demo]:
    """Demos that open and have steps, spread over the source. The run reports the others, or skips them."""
    places = [(file, group) for file in files.values() if file.contents for group in file.contents.groups]
    spread = {number * (len(places) - 1) // (_SAMPLED_DEMOS - 1) for number in range(_SAMPLED_DEMOS)}
    # An attribute becomes a feature only if it fits every demo, so each form of them is looked at.
    forms = [file.contents and file.contents.forms.get(group) for file, group in places]
    sampled = {forms[position] for position in spread}
    others = {form: position for position, form in enumerate(forms) if form not in sampled}
    spread.update(list(others.values())[:_SAMPLED_DEMOS])
    demos: list[Demo] = []
    stepless: list[Demo] = []
    errors, file = [], None
    for position in sorted(range(len(places)), key=lambda position: position not in spread):
        if demos and position not in spread:
            break
        found, group = places[position]
        if not (file and file.location == found.location):
            file = Hdf5File(found.location, found.entry.size, source)
        try:
            with damage_reported(group):
                demo = open_demo(file, group, keys.features)
                if demo.count_steps():
                    demos.append(demo)
                elif len(stepless) < _SAMPLED_DEMOS:
                    stepless.append(demo)
        except DataError as error:
            errors.append(file.located(group, error))
    if demos:
        return demos
    if errors:
        raise DataError(f"{errors[0]}.")
    refuse_unmatched(stepless, keys.features)
    if any(demo.step_lengths() for demo in stepless) or not any(demo.arrays for demo in stepless):
        raise RldsModError(f"No demo in {source} has any steps.")
    raise RldsModError(
        f"No demo in {source} has actions or observations under their usual names. Say where they are, as in "
        "--hdf5_keys=action=PATH,observation/state=PATH. The first file holds:\n"
        + stepless[0].file.describe_tree()
    )


def _first_sound(demos: Sequence[Demo], plan: Plan, instruction: str) -> Hdf5Episode:
    errors = []
    for demo in demos:
        try:
            with damage_reported(demo.name):
                episode = read_episode(demo, plan.placements, "", instruction)
        except DataError as error:
            errors.append(demo.file.located(demo.name, error))
        else:
            if INSTRUCTION in episode.recording:
                return episode
    raise DataError(f"{errors[0]}.") if errors else RldsModError("--hdf5_keys leaves the episodes no steps.")


def _agreed(values: Iterable[_Value]) -> _Value | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _newer_instruction_origins(files: Mapping[str, Contents], plan: Plan) -> list[str]:
    """Release 0.2.0 gave such sources the same features with other text, so its work is not continued."""
    origins = {contents.instruction_origin for contents in files.values()} & {FILE_NAME, LANGUAGE_RAW}
    placed = {placement.key for placement in plan.placements.values()}
    if INSTRUCTION not in placed and any((STEPS, name) in placed for name in INSTRUCTION_NAMES):
        origins.add("each step")
    return sorted(origins)


def _shards(files: Mapping[str, _File], reading: Reading, linked: str) -> dict[str, list[Shard]]:
    splits: dict[str, list[Shard]] = {}
    for path, (location, entry, contents, fault, _) in files.items():
        by_split = groups_by_split(contents) if contents else {TRAIN: ["/"]} if fault else {}
        for split, groups in by_split.items():
            shards = splits.setdefault(split, [])
            shards.append(
                Hdf5Shard(
                    location,
                    split,
                    episodes=len(groups),
                    first_index=shards[-1].first_index + shards[-1].episodes if shards else 0,
                    size=entry.size * len(groups) // (len(contents.groups) if contents else 1),
                    stamp=entry.stamp and entry.stamp + linked,
                    file_path=path,
                    file_size=entry.size,
                    groups=tuple(groups),
                    reading=reading,
                    fault=fault,
                )
            )
    return dict(sorted(splits.items(), key=lambda item: (item[0] != TRAIN, by_number(item[0]))))


def _dataset_name(location: Location) -> str:
    """The file's or folder's, as far as TFDS takes it."""
    name = location.name.lower()
    for suffix in SUFFIXES:
        name = name.removesuffix(suffix)
    name = re.sub(r"[^a-z0-9]+", "_", name).strip("_")
    return name if name[:1].isalpha() else f"recordings_{name}".rstrip("_")
