"""The `features` of info.json. lerobot merges two datasets only if these are equal to the letter."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from rlds_dataset_mod.episodes.leaf import Json
from rlds_dataset_mod.formats.lerobot.layout import POSITION_COLUMNS, V3, DeclaredFeature
from rlds_dataset_mod.formats.lerobot.writing.original import Original, SourceFeature
from rlds_dataset_mod.formats.lerobot.writing.video_settings import VideoSettings

_DEPTH_KEYS = ("is_depth_map", "video.is_depth_map")  # In version 3.0, and before.
_ENCODER_KEYS = ("video.g", "video.crf", "video.preset", "video.fast_decode", "video.extra_options")
_POSITION_DTYPES = {"float32": ("float32", "float64"), "int64": ("int64", "int32")}


def declare_features(
    features: Sequence[DeclaredFeature],
    settings: Mapping[str, VideoSettings],
    recoded: Sequence[str],
    version: str,
    fps: float,
    original: Original | None,
) -> Json:
    """`settings` are those of each video, and the cameras that are `recoded` change their codec."""
    stored = original.info["features"] if original else {}
    declared, places = {}, {key: place for place, key in enumerate(stored)}
    for feature in features:
        source = original.features.get(feature.leaf.key) if original else None
        if source and source.key in places:
            places[feature.key] = list(stored).index(source.key)
        if not feature.is_picture:
            declared[feature.key] = _numbers(feature, source)
        elif source and source.declaration["dtype"] == feature.dtype:
            declared[feature.key] = _same_picture(feature, source, settings.get(feature.key), recoded)
        else:
            declared[feature.key] = _new_picture(feature, source, settings.get(feature.key), version, fps)
    for key, dtype in POSITION_COLUMNS.items():
        if key in stored and stored[key].get("dtype") in _POSITION_DTYPES[dtype]:
            declared[key] = copy.deepcopy(stored[key]) | {"shape": [1]}
        # GR00T's datasets do without frame_index.
        elif key != "frame_index" or not original or original.version != version or key in stored:
            declared[key] = {"dtype": dtype, "shape": [1], "names": None}
    for declaration in declared.values():
        _set_rate(declaration, fps)
        if original and original.version != version and declaration["dtype"] == "video":
            _rename_depth_key(declaration.get("info") or {}, version)
    # Policies take the cameras in this order.
    return dict(sorted(declared.items(), key=lambda item: places.get(item[0], len(stored))))


def _numbers(feature: DeclaredFeature, source: SourceFeature | None) -> Json:
    leaf = feature.leaf
    declared = copy.deepcopy(source.declaration) if source else {}
    declared |= {"dtype": feature.dtype, "shape": list(feature.shape)}
    if source is None or (source.leaf.shape, source.leaf.names) != (leaf.shape, leaf.names):
        declared["names"] = list(leaf.names) if leaf.names else None
    return declared


def _same_picture(
    feature: DeclaredFeature, source: SourceFeature, settings: VideoSettings | None, recoded: Sequence[str]
) -> Json:
    declared = copy.deepcopy(source.declaration)
    changes: Json = {}
    (height, width, channels), old = feature.shape, declared["shape"]
    is_planar = len(old) == 3 and old[0] <= 4 < old[2]
    shape = [channels, height, width] if is_planar else list(feature.shape[: len(old)])
    # A video's own size is in its `info`, whatever shape was typed for it.
    if source.leaf.shape != feature.leaf.shape or not settings:
        declared["shape"] = shape
        changes |= {"video.height": height, "video.width": width}
    if settings:
        changes |= {"has_audio": False, "video.pix_fmt": settings.pixel_format}
        changes |= {"video.codec": settings.codec} if feature.key in recoded else {}
    for info in _infos(declared):
        info.update({key: value for key, value in changes.items() if key in info})
        for key in _ENCODER_KEYS if feature.key in recoded else ():
            info.pop(key, None)
    return declared


def _new_picture(
    feature: DeclaredFeature,
    source: SourceFeature | None,
    settings: VideoSettings | None,
    version: str,
    fps: float,
) -> Json:
    # Without these names, training takes the first axis for the channels.
    declared = {
        "dtype": feature.dtype,
        "shape": list(feature.shape),
        "names": ["height", "width", "channels"],
    }
    if settings:
        height, width, channels = feature.shape
        facts = {"height": height, "width": width, "channels": channels, "fps": fps}
        facts_of_codec = {"codec": settings.codec, "pix_fmt": settings.pixel_format}
        info = {f"video.{name}": value for name, value in (facts | facts_of_codec).items()}
        return declared | {"info": info | {"has_audio": False, _DEPTH_KEYS[version != V3]: False}}
    if feature.leaf.dtype != np.uint8:
        unit = (source.declaration.get("info") or {}).get("depth_unit") if source else None
        return declared | {"info": {"is_depth_map": True} | ({"depth_unit": unit} if unit else {})}
    return declared


def _infos(declaration: Json) -> list[Json]:
    return [info for key in ("info", "video_info") if isinstance(info := declaration.get(key), dict)]


def _set_rate(declaration: Json, fps: float) -> None:
    for entries, key in ((declaration, "fps"), *((info, "video.fps") for info in _infos(declaration))):
        if entries.get(key, fps) != fps:
            entries[key] = fps


def _rename_depth_key(info: Json, version: str) -> None:
    new, old = _DEPTH_KEYS if version == V3 else _DEPTH_KEYS[::-1]
    if old in info:
        info[new] = info.pop(old)
    if version != V3:  # Older versions of lerobot do not state these.
        for key in (*_ENCODER_KEYS, "video.video_backend"):
            info.pop(key, None)
