"""A file or folder of HDF5 recordings as a Source. Its features are inferred from the first episode."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.hdf5.episode import STATES, Hdf5Episode, read_episode
from rlds_dataset_mod.formats.hdf5.file import Hdf5File, damage_reported
from rlds_dataset_mod.formats.hdf5.finding import SUFFIXES, by_number, find_files
from rlds_dataset_mod.formats.hdf5.layouts import ALOHA, LIBERO, Contents, survey
from rlds_dataset_mod.formats.hdf5.shard import Hdf5Shard, Reading
from rlds_dataset_mod.formats.hdf5.splits import TRAIN, groups_by_split, mask_notes, mask_warnings
from rlds_dataset_mod.formats.options import FormatOptions
from rlds_dataset_mod.formats.python.inference import Inferred, common_shape, infer
from rlds_dataset_mod.formats.python.overrides import Overrides
from rlds_dataset_mod.formats.python.pictures import image_file
from rlds_dataset_mod.formats.source import DatasetName, Shard, Source
from rlds_dataset_mod.storage import Entry, Location
from rlds_dataset_mod.storage.json_files import digest

VERSION = "1.0.0"
_UPSIDE_DOWN = (
    "LIBERO stores its frames upside down, and they are not turned unasked: --mods=flip_images turns them "
    "upright, and --mods=\"flip_images(axis='both')\" gives the half turn that OpenVLA trains on."
)
_SWAPPED = (
    "ALOHA's recorder swaps red and blue in the JPEGs that it writes, and they are not swapped unasked. "
    "Look at them with --dry_run --preview=FILE.png, and add --bgr_jpeg if the colours are wrong."
)


@dataclass(frozen=True, kw_only=True)
class Hdf5Source(Source):
    settings: Json  # The options that change what is read, where they are set.
    index: str  # A hash of which groups of which files are in each split.

    def identity(self) -> Json:
        features = {key: leaf.describe() for key, leaf in self.schema.leaves.items()}
        return {"name": self.name.name, "metadata": digest([self.index, features]), **self.settings}


class _File(NamedTuple):
    location: Location
    entry: Entry
    contents: Contents | None  # None if it is damaged, or of no known layout.
    fault: str | None


def open_recordings(location: Location, options: FormatOptions) -> Hdf5Source:
    found = sorted(find_files(location), key=lambda file: by_number(file[0]))
    files = {path: _survey_file(file, entry, location) for path, file, entry in found}
    known = {path: file.contents for path, file in files.items() if file.contents}
    unknown = {path: file for path, file in files.items() if not (file.contents or file.fault)}
    if not known:
        raise _nothing_to_read(files, location)
    instruction = options.instruction or ""
    first, inferred = _infer_from_first(files, location, instruction)
    jpegs = tuple(
        feature.leaf.key
        for path, feature in inferred.features.items()
        if (feature.leaf.encoding, feature.leaf.shape[2:]) == ("jpeg", (3,))
        and image_file(first.recording[path][0])
    )
    reading = Reading(
        location, inferred.features, tuple(first.unusable), instruction, jpegs if options.bgr_jpeg else ()
    )
    # Links may lead into the files that hold no episodes themselves.
    linked = digest([file.entry for file in unknown.values()]) if unknown else ""
    splits = _shards(files, reading, linked)

    layouts = sorted({contents.layout for contents in known.values()})
    rates = {contents.fps for contents in known.values()}
    notes = [
        f"{counted(len(known), 'HDF5 file')} in the layout of {' and '.join(layouts)}. "
        f"Features, inferred from the first episode:\n{inferred.table(first.origins)}",
        *mask_notes(known.values()),
        *[_UPSIDE_DOWN]
        * (LIBERO in layouts and any(f.leaf.kind == "image" for f in inferred.features.values())),
        *[_SWAPPED] * (ALOHA in layouts and bool(jpegs) and not options.bgr_jpeg),
        *[f"Red and blue are swapped in {listed(jpegs)}."] * bool(reading.swapped_keys),
    ]
    warnings = [
        *inferred.warnings,
        *_left_out(known, list(unknown), first),
        *mask_warnings(known),
        *_instruction_warnings(known, instruction),
        *["--bgr_jpeg changes nothing, as no frames are stored as JPEG."] * (options.bgr_jpeg and not jpegs),
    ]
    if len(rates - {None}) > 1 and not options.fps:
        warnings.append(f"the files state different rates ({listed(sorted(filter(None, rates)))} Hz).")
    name = _dataset_name(location)
    settings = {"instruction": instruction, "bgr_jpeg": options.bgr_jpeg, "fps": options.fps}
    return Hdf5Source(
        folder=location,
        name=DatasetName(name, None, VERSION),
        schema=inferred.schema,
        splits=splits,
        info={"name": name, "version": VERSION},
        fps=options.fps or (rates.pop() if len(rates) == 1 else None),
        notes=notes,
        warnings=warnings,
        settings={key: value for key, value in settings.items() if value},
        index=digest({path: groups_by_split(contents) for path, contents in known.items()}),
    )


def _survey_file(location: Location, entry: Entry, source: Location) -> _File:
    try:
        with damage_reported(str(location)):
            return _File(location, entry, survey(Hdf5File(location, entry.size, source)), None)
    except DataError as error:
        return _File(location, entry, None, str(error))


def _nothing_to_read(files: Mapping[str, _File], source: Location) -> RldsModError:
    if faults := [f"{file.fault}." for file in files.values() if file.fault]:
        return DataError(listed(faults, 20, "\n"))
    file = next(iter(files.values()))
    with damage_reported(str(file.location)):
        tree = Hdf5File(file.location, file.entry.size, source).describe_tree()
    return RldsModError(
        f"{file.location} is in none of the known layouts: data/demo_N (robomimic, LIBERO), or action and "
        f"observations/ (ALOHA). It holds:\n{tree}\nFor any other layout, write a function that reads one "
        "episode, and pass it to rlds_dataset_mod.write_dataset(paths, target_dir, name, load=function)."
    )


def _infer_from_first(
    files: Mapping[str, _File], source: Location, instruction: str
) -> tuple[Hdf5Episode, Inferred]:
    """From the first episode that is sound. The run reports the others, or skips them."""
    # The simulator's state has another length in each scene.
    shapes = {shape for file in files.values() if file.contents for shape in file.contents.state_shapes}
    errors = []
    for path, (location, entry, contents, _) in files.items():
        for group in contents.groups if contents else ():
            try:
                with damage_reported(group):
                    episode = read_episode(Hdf5File(location, entry.size, source), group, path, instruction)
                varies = len(shapes) > 1 and STATES in episode.recording
                overrides = Overrides.parse({"/".join(STATES): common_shape(shapes)} if varies else None)
                return episode, infer(episode.recording, overrides)
            except DataError as error:
                errors.append(f"{location}, {group}: {str(error).removeprefix(f'{location}: ')}.")
    raise DataError(errors[0])


def _shards(files: Mapping[str, _File], reading: Reading, linked: str) -> dict[str, list[Shard]]:
    splits: dict[str, list[Shard]] = {}
    for path, (location, entry, contents, fault) in files.items():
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


def _left_out(known: Mapping[str, Contents], unknown: list[str], first: Hdf5Episode) -> Iterator[str]:
    if unknown:
        yield f"these files are in no known layout, so they give no episodes: {listed(unknown, 10)}."
    if outside := sorted({name for contents in known.values() for name in contents.left_out}):
        yield f"these belong to no demo and are not carried over: {listed(outside, 10)}."
    if first.unusable:
        yield f"these are left out, being empty or of a type that RLDS lacks: {listed(first.unusable)}."


def _instruction_warnings(known: Mapping[str, Contents], instruction: str) -> Iterator[str]:
    lacking = [path for path, contents in known.items() if not contents.has_instruction]
    if lacking and not instruction:
        yield (
            f"language_instruction is empty for {listed(lacking, 3)}, where none is stored. "
            "Give one with --instruction."
        )
    elif instruction and not lacking:
        yield "--instruction is only for episodes without one, and these files have their own."


def _dataset_name(location: Location) -> str:
    """The file's or folder's, as far as TFDS takes it."""
    name = location.name.lower()
    for suffix in SUFFIXES:
        name = name.removesuffix(suffix)
    name = re.sub(r"[^a-z0-9]+", "_", name).strip("_")
    return name if name[:1].isalpha() else f"recordings_{name}".rstrip("_")
