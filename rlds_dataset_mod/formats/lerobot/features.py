"""The schema of a LeRobot dataset's episodes, from the features that info.json declares."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json, Leaf, Level, Node, Path, to_dtype
from rlds_dataset_mod.episodes.meaning import names_fit
from rlds_dataset_mod.episodes.pictures import must_be_exact
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.lerobot.layout import (
    CAMERA_PREFIX,
    INSTRUCTION_KEY,
    POSITION_COLUMNS,
    TASK,
    VECTOR_KEYS,
    DeclaredFeature,
)
from rlds_dataset_mod.formats.lerobot.pictures import EmbeddedForm
from rlds_dataset_mod.formats.lerobot.rlds_files import RLDS_FOLDER, Origin
from rlds_dataset_mod.formats.lerobot.video_reading import VideoForm
from rlds_dataset_mod.images.video import DepthScale

FLAGS = ("is_first", "is_last", "is_terminal")
EPISODE_INDEX_KEY = "episode_metadata/episode_index"
_STEPS = (Level(1, is_dataset=True),)
_PLAIN_DTYPE = re.compile(r"bool|string|float(16|32|64)|u?int(8|16|32|64)")
_TEXT = {"pythonClassName": "tensorflow_datasets.core.features.text_feature.Text", "text": {}}
# With lerobot's defaults.
_DEPTH_SETTINGS = {"video.depth_min": 0.01, "video.depth_max": 10, "video.shift": 3.5}


class StoredForms(Protocol):
    """Looks at stored files, for what info.json does not say or often has wrong."""

    def image(self, key: str) -> EmbeddedForm | None: ...

    def video(self, key: str) -> VideoForm | None: ...

    def indexes_tasks(self, key: str) -> bool: ...


@dataclass
class LeafSources:
    """Where each leaf of the schema gets its values."""

    features: list[DeclaredFeature] = field(default_factory=list)
    task: Leaf | None = None
    extras: list[Leaf] = field(default_factory=list)  # From the tables in meta/rlds.
    derived: list[Leaf] = field(default_factory=list)  # The flags and the episode's number.
    depth_scales: dict[str, DepthScale] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)  # The dtype of each feature that is not carried.
    warnings: list[str] = field(default_factory=list)

    @property
    def leaves(self) -> list[Leaf]:
        return [*(f.leaf for f in self.features), *filter(None, [self.task]), *self.extras, *self.derived]

    def schema(self, earlier: Schema | None) -> Schema:
        """`earlier` is that of the RLDS dataset that this one was made from."""
        nodes: dict[Path, Node] = {}
        for leaf in sorted(self.leaves, key=lambda leaf: leaf.path):
            for depth in range(len(leaf.path)):
                path, levels = leaf.path[:depth], tuple(lv for lv in leaf.levels if lv.depth <= depth)
                nodes.setdefault(path, (earlier.nodes if earlier else {}).get(path) or Node(path, levels))
            nodes[leaf.path] = leaf
        return Schema(nodes.values())

    def notes(self) -> list[str]:
        lines = [f"{f.key} ({f.dtype}) -> {f.leaf.key}: {f.leaf.describe()}" for f in self.features]
        lines += (
            f"{f.key} is taken for indexes into the tasks, as GR00T has it"
            for f in self.features
            if f.indexes_tasks
        )
        lines += [f"{TASK} -> {self.task.key}"] if self.task else []
        lines += (f"{RLDS_FOLDER}/ -> {leaf.key}" for leaf in self.extras)
        for leaf in self.derived:
            step = "first" if leaf.path[-1] == FLAGS[0] else "last"
            lines.append(f"{f'the {step} step' if leaf.per_step else 'episode_index'} -> {leaf.key}")
        lines.append(f"{listed(POSITION_COLUMNS)} only place the rows, and are not step features")
        return ["\n  ".join(["Keys from LeRobot:", *lines])]


def plan_leaves(declared: Json, exported: tuple[Origin, Schema] | None, stored: StoredForms) -> LeafSources:
    sources = LeafSources()
    origin, earlier = exported or (None, Schema([]))
    restored = {key: earlier.leaves[rlds_key] for key, rlds_key in origin.keys.items()} if origin else {}
    unplaced = []
    for key, declaration in declared.items():
        dtype = declaration["dtype"]
        if key in POSITION_COLUMNS:
            continue
        if dtype == "video":
            feature = _video(key, declaration, stored.video(key), sources)
        elif dtype == "image":
            feature = _image(key, declaration, stored.image(key), sources)
        elif isinstance(dtype, str) and _PLAIN_DTYPE.fullmatch(dtype) and None not in declaration["shape"]:
            feature = _tensor(key, declaration)
            is_one_integer = feature.leaf.dtype.kind in "iu" and not feature.leaf.shape
            was_number = key in restored and not restored[key].is_text
            if is_one_integer and not was_number and stored.indexes_tasks(key):
                feature = dataclasses.replace(feature, leaf=Leaf((), _STEPS, _TEXT))
        else:
            sources.unread[key] = f"{dtype} {declaration.get('shape')}"
            continue
        if key in restored and _fits(restored[key], feature):
            leaf = restored[key].replace(alias=key, names=feature.leaf.names, role=feature.leaf.role)
            if dtype == "video" and leaf.kind == "image":
                leaf = dataclasses.replace(leaf, encoding=feature.leaf.encoding)
            sources.features.append(dataclasses.replace(feature, leaf=leaf))
        else:
            unplaced.append(feature)
    if origin:
        sources.extras = [earlier.leaves[key] for key in origin.extras]
        if origin.task not in (*origin.keys.values(), *origin.extras):
            sources.task = earlier.leaves.get(origin.task or "")
    # Short keys first, so that `action` is a feature and `action.gripper` makes way for it.
    for feature in sorted(unplaced, key=lambda feature: (feature.key.count("."), feature.is_picture)):
        names = feature.key.replace("/", ".")
        if feature.is_picture and names.startswith(CAMERA_PREFIX):
            names = "observation." + names.removeprefix(CAMERA_PREFIX)
        leaf = feature.leaf.replace(path=_free_path(("steps", *names.split(".")), sources), alias=feature.key)
        sources.features.append(dataclasses.replace(feature, leaf=leaf))
    if sources.task is None and (origin is None or origin.task):
        path = tuple(INSTRUCTION_KEY.split("/"))
        is_free = _free_path(path, sources) == path
        sources.task = Leaf(_free_path(path if is_free else ("steps", TASK), sources), _STEPS, _TEXT)
    if origin is None or origin.derives_flags:
        added = [Leaf(("steps", flag), _STEPS, dtype=to_dtype(bool)) for flag in FLAGS]
        added.append(Leaf(tuple(EPISODE_INDEX_KEY.split("/")), dtype=to_dtype("int64")))
        sources.derived = [leaf for leaf in added if _free_path(leaf.path, sources) == leaf.path]
    return sources


def _free_path(path: Path, sources: LeafSources) -> Path:
    """`path`, or the nearest to it that neither lies under a feature nor names one or its dict."""
    path = tuple(name or "_" for name in path)
    taken = {leaf.path for leaf in sources.leaves}
    for depth in range(2, len(path)):
        if path[:depth] in taken:
            path = (*path[: depth - 1], ".".join(path[depth - 1 :]))
    while any(other[: len(path)] == path for other in taken):
        path = (*path[:-1], path[-1] + "_")
    return path


def _fits(leaf: Leaf, feature: DeclaredFeature) -> bool:
    """Whether a feature is still what was exported. lerobot's tools may have changed it since."""
    if feature.is_picture:
        return (*leaf.shape, 1)[:3] == feature.shape and (
            feature.dtype == "image" or leaf.dtype == feature.leaf.dtype
        )
    return (leaf.shape or (1,), leaf.dtype) == (feature.shape, feature.leaf.dtype)


def _shape(declaration: Json) -> tuple[int, ...]:
    shape = tuple(map(int, declaration["shape"]))
    if min(shape, default=1) < 0:
        raise ValueError(f"{list(shape)} is not a shape")
    return shape


def _tensor(key: str, declaration: Json) -> DeclaredFeature:
    shape, dtype, names = _shape(declaration), to_dtype(declaration["dtype"]), declaration.get("names")
    if isinstance(names, dict) and all(isinstance(group, list) for group in names.values()):
        names = [name for group in names.values() for name in group]
    leaf = Leaf(
        (),
        _STEPS,
        {"description": ", ".join(map(str, names))} if names else {},
        () if shape == (1,) and key not in VECTOR_KEYS else shape,
        dtype,
        # tf.Example's own lists hold only 32-bit floats.
        encoding="bytes" if dtype == np.float64 else "none",
    )
    if names_fit(leaf, flat := list(_flattened(names))):
        leaf = leaf.replace(names=flat)
    return DeclaredFeature(key, declaration["dtype"], shape, leaf)


def _flattened(names: object) -> Iterator[str]:
    if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
        yield from sorted(names, key=names.__getitem__)
    elif isinstance(names, list):
        for item in names:
            yield from _flattened(item)
    elif isinstance(names, str):
        yield names


def _picture_shape(key: str, declaration: Json) -> tuple[int, ...]:
    shape = _shape(declaration)
    if len(shape) == 2:
        return (*shape, 1)
    # The names of the axes are often wrong, so the sizes tell where the channels are.
    if len(shape) == 3 and shape[0] <= 4 < shape[2]:
        return (*shape[1:], shape[0])
    if len(shape) != 3 or not 1 <= shape[2] <= 4:
        raise ValueError(f"{key} is a picture of shape {list(shape)}")
    return shape


def _depth_doc(unit: str | None) -> Json:
    return {"description": f"Depth in {unit}."} if unit else {}


def _is_depth(info: Json) -> bool:
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _stored_size(
    key: str, declared: tuple[int, ...], stored: tuple[int, ...], sources: LeafSources
) -> tuple[int, ...]:
    if stored != declared:
        sources.warnings.append(
            f"{key} is declared {declared[0]}x{declared[1]} but stored as {stored[0]}x{stored[1]}; "
            "going by the stored size."
        )
    return stored


def _video(key: str, declaration: Json, stored: VideoForm | None, sources: LeafSources) -> DeclaredFeature:
    info = declaration.get("info") or declaration.get("video_info") or {}
    height, width, channels = _picture_shape(key, declaration)
    # lerobot measures these two from the file, whereas the shape is typed by whoever records.
    height, width = int(info.get("video.height", height)), int(info.get("video.width", width))
    stored = stored or VideoForm(height, width, 8, False)
    size = _stored_size(key, (height, width), stored[:2], sources)
    is_depth, doc, dtype = _is_depth(info), {}, "uint8"
    if ("video.depth_min" in info or info.get("video.pix_fmt") == "gray12le") and stored.bits <= 12:
        least, most, shift = (float(info.get(name, default)) for name, default in _DEPTH_SETTINGS.items())
        sources.depth_scales[key] = DepthScale(least, most, shift, bool(info.get("video.use_log", True)))
        unit, dtype = ("m", "float32") if info.get("depth_unit") == "m" else ("mm", "uint16")
        is_depth, doc, channels = True, _depth_doc(unit), 1
    elif stored.bits > 8:
        dtype = "uint16"
        if is_depth or stored.is_grey or channels == 1:
            doc, channels = {"description": f"The video's {stored.bits}-bit levels, as stored."}, 1
    shape = (*size, 1 if channels == 1 else 3)
    leaf = Leaf(
        (key,), _STEPS, doc, shape, to_dtype(dtype), "image", "png", role="depth" if is_depth else None
    )
    if (dtype, shape[2]) == ("uint8", 3) and not must_be_exact(leaf):
        leaf = dataclasses.replace(leaf, encoding="jpeg")
    return DeclaredFeature(key, "video", shape, leaf)


def _image(key: str, declaration: Json, stored: EmbeddedForm | None, sources: LeafSources) -> DeclaredFeature:
    height, width, channels = _picture_shape(key, declaration)
    stored = stored or EmbeddedForm(height, width, to_dtype("uint8"), "png")
    shape = (*_stored_size(key, (height, width), stored[:2], sources), channels)
    info, encoding = declaration.get("info") or {}, "jpeg" if stored.format == "jpeg" else "png"
    doc = _depth_doc(info.get("depth_unit"))
    leaf = Leaf(
        (), _STEPS, doc, shape, stored.dtype, "image", encoding, role="depth" if _is_depth(info) else None
    )
    if leaf.storage_problem():
        leaf = dataclasses.replace(leaf, kind="tensor", encoding="zlib")
    return DeclaredFeature(key, "image", shape, leaf)
