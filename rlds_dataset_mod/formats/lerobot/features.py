"""The schema of a LeRobot dataset's episodes, from the features that info.json declares."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json, Leaf, Level, Node, Path, to_dtype
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import listed
from rlds_dataset_mod.formats.lerobot.layout import (
    CAMERA_PREFIX,
    INSTRUCTION_KEY,
    MUST_BE_EXACT,
    POSITION_COLUMNS,
    TASK,
    DeclaredFeature,
)
from rlds_dataset_mod.formats.lerobot.pictures import EmbeddedForm
from rlds_dataset_mod.formats.lerobot.rlds_files import RLDS_FOLDER, Origin
from rlds_dataset_mod.formats.lerobot.video_reading import DepthScale

FLAGS = ("is_first", "is_last", "is_terminal")
EPISODE_INDEX_KEY = "episode_metadata/episode_index"
_STEPS = (Level(1, is_dataset=True),)
_PLAIN_DTYPE = re.compile(r"bool|string|float(16|32|64)|u?int(8|16|32|64)")
_VECTORS = ("action", "observation.state")  # They stay vectors even with one number.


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
    def cameras(self) -> list[str]:
        return [feature.key for feature in self.features if feature.dtype == "video"]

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
        lines += [f"{TASK} -> {self.task.key}"] if self.task else []
        lines += (f"{RLDS_FOLDER}/ -> {leaf.key}" for leaf in self.extras)
        for leaf in self.derived:
            step = "first" if leaf.path[-1] == FLAGS[0] else "last"
            lines.append(f"{f'the {step} step' if leaf.per_step else 'episode_index'} -> {leaf.key}")
        lines.append(f"{listed(POSITION_COLUMNS)} only place the rows, and are not step features")
        return ["\n  ".join(["Keys from LeRobot:", *lines])]


def plan_leaves(
    declared: Json, exported: tuple[Origin, Schema] | None, first_image: Callable[[str], EmbeddedForm | None]
) -> LeafSources:
    """`first_image(key)` looks at a stored file, since info.json does not say what its pixels are."""
    sources = LeafSources()
    origin, earlier = exported or (None, Schema([]))
    restored = {key: earlier.leaves[rlds_key] for key, rlds_key in origin.keys.items()} if origin else {}
    unplaced = []
    for key, declaration in declared.items():
        dtype = declaration["dtype"]
        if key in POSITION_COLUMNS:
            continue
        if dtype == "video":
            feature = _video(key, declaration, sources)
        elif dtype == "image":
            feature = _image(key, declaration, first_image(key), sources)
        elif isinstance(dtype, str) and _PLAIN_DTYPE.fullmatch(dtype) and None not in declaration["shape"]:
            feature = _tensor(key, declaration)
        else:
            sources.unread[key] = f"{dtype} {declaration.get('shape')}"
            continue
        if key in restored and _fits(restored[key], feature):
            is_video = dtype == "video" and restored[key].kind == "image"
            leaf = (
                dataclasses.replace(restored[key], encoding=feature.leaf.encoding)
                if is_video
                else restored[key]
            )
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
        leaf = dataclasses.replace(feature.leaf, path=_free_path(("steps", *names.split(".")), sources))
        sources.features.append(dataclasses.replace(feature, leaf=leaf))
    if sources.task is None and (origin is None or origin.task):
        path = tuple(INSTRUCTION_KEY.split("/"))
        is_free = _free_path(path, sources) == path
        text = {"pythonClassName": "tensorflow_datasets.core.features.text_feature.Text", "text": {}}
        sources.task = Leaf(_free_path(path if is_free else ("steps", TASK), sources), _STEPS, text)
    if origin is None:
        added = [Leaf(("steps", flag), _STEPS, dtype=to_dtype(bool)) for flag in FLAGS]
        sources.derived = [leaf for leaf in added if _free_path(leaf.path, sources) == leaf.path]
        sources.derived.append(Leaf(tuple(EPISODE_INDEX_KEY.split("/")), dtype=to_dtype("int64")))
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
        return (*leaf.shape, 1)[:3] == feature.shape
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
        () if shape == (1,) and key not in _VECTORS else shape,
        dtype,
        # tf.Example's own lists hold only 32-bit floats.
        encoding="bytes" if dtype == np.float64 else "none",
    )
    return DeclaredFeature(key, declaration["dtype"], shape, leaf)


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


def _video(key: str, declaration: Json, sources: LeafSources) -> DeclaredFeature:
    info = declaration.get("info") or declaration.get("video_info") or {}
    height, width, channels = _picture_shape(key, declaration)
    # lerobot measures these two from the file, whereas the shape is typed by whoever records.
    size = int(info.get("video.height", height)), int(info.get("video.width", width))
    if "video.depth_min" in info or info.get("video.pix_fmt") == "gray12le":
        sources.depth_scales[key] = DepthScale.from_info(info)
        unit, dtype = ("m", "float32") if info.get("depth_unit") == "m" else ("mm", "uint16")
        leaf = Leaf((), _STEPS, _depth_doc(unit), (*size, 1), to_dtype(dtype), "image", "png")
        return DeclaredFeature(key, "video", (*size, 1), leaf)
    shape = (*size, 1 if channels == 1 else 3)
    is_depth = info.get("is_depth_map") or info.get("video.is_depth_map")
    encoding = "png" if is_depth or channels == 1 or MUST_BE_EXACT.search(key) else "jpeg"
    return DeclaredFeature(
        key, "video", shape, Leaf((), _STEPS, {}, shape, to_dtype("uint8"), "image", encoding)
    )


def _image(key: str, declaration: Json, stored: EmbeddedForm | None, sources: LeafSources) -> DeclaredFeature:
    height, width, channels = _picture_shape(key, declaration)
    stored = stored or EmbeddedForm(height, width, to_dtype("uint8"), "png")
    if stored[:2] != (height, width):
        sources.warnings.append(
            f"{key} is declared {height}x{width} but stored as {stored.height}x{stored.width}; "
            "going by the stored size."
        )
    shape = (stored.height, stored.width, channels)
    doc = _depth_doc((declaration.get("info") or {}).get("depth_unit"))
    leaf = Leaf((), _STEPS, doc, shape, stored.dtype, "image", "jpeg" if stored.format == "jpeg" else "png")
    if leaf.storage_problem():
        leaf = dataclasses.replace(leaf, kind="tensor", encoding="zlib")
    return DeclaredFeature(key, "image", shape, leaf)
