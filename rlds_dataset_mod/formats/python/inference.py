"""Chooses a feature for each key of a recording, and says what it chose."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlds_dataset_mod.console import aligned
from rlds_dataset_mod.episodes.leaf import STRING, Json, Leaf, Level, Node, Path, Shape
from rlds_dataset_mod.episodes.pictures import must_be_exact
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.errors import DataError, RldsModError, listed
from rlds_dataset_mod.formats.python.overrides import IMAGE_ENCODINGS, Overrides
from rlds_dataset_mod.formats.python.pictures import image_file, is_channels_first, picture_shape
from rlds_dataset_mod.formats.python.recording import STEPS, PythonNumbers, Recording, key_of
from rlds_dataset_mod.images.decode import read_header

_STEP_LEVELS = (Level(1, is_dataset=True),)
_TEXT = {"pythonClassName": "tensorflow_datasets.core.features.text_feature.Text", "text": {}}
_ELEMENTS_WORTH_COMPRESSING = 1024
_MIN_PICTURE_SIDE, _MIN_GREY_PICTURE_SIDE = 4, 16
_UINT8, _UINT16, _FLOAT32, _FLOAT64 = map(np.dtype, ("uint8", "uint16", "float32", "float64"))


@dataclass(frozen=True)
class Feature:
    """A leaf, and how given values become its values."""

    leaf: Leaf
    remark: str = ""
    is_channels_first: bool = False
    may_round: bool = False  # The dtype was chosen, not taken from the values.


@dataclass
class Inferred:
    features: dict[Path, Feature]
    warnings: list[str] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        nodes = [Node(())]
        for path, feature in self.features.items():
            nodes += (Node(path[:end], feature.leaf.levels) for end in range(1, len(path)))
            nodes.append(feature.leaf)
        return Schema(nodes)

    def table(self, origins: dict[Path, str]) -> str:
        """A line for each key. `origins` says where a key comes from, if that is not plain."""
        rows = []
        for path, feature in self.features.items():
            remarks = "; ".join(filter(None, (origins.get(path), feature.remark)))
            rows.append((key_of(path), f"{feature.leaf.describe()}  {remarks}"))
        return "\n".join(aligned(rows))


def infer(recording: Recording, overrides: Overrides) -> Inferred:
    paths = sorted(recording)
    overrides.refuse_unmatched(paths)
    if dicts := {path[:end] for path in paths for end in range(len(path))} & recording.keys():
        raise DataError(f"key {key_of(min(dicts))}: it is both a value and a dict")
    inferred = Inferred(
        {path: _feature(path, recording[path], overrides.settings_for(path)) for path in paths}
    )
    guessed = [f.leaf for path, f in inferred.features.items() if not overrides.settings_for(path)]
    if floats := [leaf.key for leaf in guessed if leaf.dtype.kind == "f" and _is_float_picture(leaf.shape)]:
        inferred.warnings.append(
            f"these have the shape of colour pictures but hold floats, so they stay tensors, many times the "
            f"size of JPEG: {listed(floats)}. Only uint8 pictures become JPEG."
        )
    return inferred


def _feature(path: Path, values: Any, settings: Json) -> Feature:
    spec = {"description": str(settings["doc"])} if "doc" in settings else {}
    blank = Leaf(path, _STEP_LEVELS if path[0] == STEPS else (), spec)
    if not len(values):
        raise DataError(f"key {blank.key}: it has no values")
    encoding = settings.get("encoding")
    if encoding in (None, *IMAGE_ENCODINGS) and settings.get("dtype") != STRING and image_file(values[0]):
        feature = _encoded_picture(blank, values, settings)
    else:
        shape, dtype = _shape_and_dtype(blank.key, values)
        if isinstance(values, PythonNumbers) and path in ((STEPS, "reward"), (STEPS, "discount")):
            # Often 0 or 1 in the first episode and a fraction later. RLDS has float32 here.
            settings = {"dtype": _FLOAT32, **settings}
        plain = blank.replace(shape=shape, dtype=settings.get("dtype", dtype))
        is_picture = encoding in IMAGE_ENCODINGS or (encoding is None and _looks_like_picture(plain))
        feature = _raw_picture(plain, settings) if is_picture else _tensor(plain, settings)
    if problem := feature.leaf.storage_problem():
        raise RldsModError(f"{blank.key} cannot be stored as {feature.leaf.describe()}: {problem}.")
    return feature


def _shape_and_dtype(key: str, values: Any) -> tuple[Shape, np.dtype]:
    if not isinstance(values, list):
        return values.shape[1:], values.dtype
    dtypes = {value.dtype for value in values}
    if len({value.ndim for value in values}) > 1 or (len(dtypes) > 1 and STRING in dtypes):
        raise DataError(f"key {key}: its steps differ in their number of axes, or mix text and numbers")
    return common_shape(value.shape for value in values), np.result_type(*dtypes)


def common_shape(shapes: Iterable[Sequence[int]]) -> Shape:
    """With None for each side that varies."""
    return tuple(sides[0] if len(set(sides)) == 1 else None for sides in zip(*shapes, strict=False))


def _encoded_picture(blank: Leaf, values: Any, settings: Json) -> Feature:
    # An HDF5 file is not read through to plan a job.
    sample = values if isinstance(values, list) else [values[0]]
    try:
        headers = [read_header(file) for file in map(image_file, sample) if file]
    except DataError as error:
        raise DataError(f"key {blank.key}: {error}") from None
    first = headers[0]
    leaf = blank.replace(
        kind="image",
        shape=settings.get("shape", (*common_shape(header[1:3] for header in headers), first.channels)),
        dtype=settings.get("dtype", _UINT16 if first.sample_bytes == 2 else _UINT8),
        encoding=settings.get("encoding", first.format),
        format_chosen="encoding" in settings,
    )
    return Feature(leaf, "kept as encoded" if leaf.encoding == first.format else f"given as {first.format}")


def _looks_like_picture(leaf: Leaf) -> bool:
    shape = picture_shape(leaf.shape)
    if shape is None or leaf.dtype not in (_UINT8, _UINT16, _FLOAT32):
        return False
    least = _MIN_GREY_PICTURE_SIDE if len(leaf.shape) == 2 else _MIN_PICTURE_SIDE
    if leaf.dtype == _FLOAT32 and (shape[2] != 1 or "depth" not in leaf.key.lower()):
        return False
    return all(side is None or side >= least for side in shape[:2])


def _is_float_picture(shape: Shape) -> bool:
    picture = picture_shape(shape)
    return picture is not None and picture[2] == 3 and all((side or 0) >= 32 for side in picture[:2])


def _raw_picture(plain: Leaf, settings: Json) -> Feature:
    shape = picture_shape(plain.shape) or plain.shape
    is_photo = (plain.dtype, shape[2:]) == (_UINT8, (3,)) and not must_be_exact(
        plain.replace(kind="image", shape=shape)
    )
    leaf = plain.replace(
        kind="image",
        shape=settings.get("shape", shape),
        encoding=settings.get("encoding", "jpeg" if is_photo else "png"),
        format_chosen="encoding" in settings,
    )
    remark = f"given as {plain.shape}" if shape != plain.shape else ""
    return Feature(leaf, remark, is_channels_first(plain.shape), "dtype" in settings)


def _tensor(plain: Leaf, settings: Json) -> Feature:
    shape, dtype = settings.get("shape", plain.shape), plain.dtype
    is_large = math.prod(side or 1 for side in shape) >= _ELEMENTS_WORTH_COMPRESSING
    if dtype in (STRING, np.uint32, np.uint64):  # TFDS cannot decode these from bytes.
        encoding = "none"
    elif is_large and dtype.kind != "f":
        encoding = "zlib"
    else:  # A plain list holds only 32-bit floats, and has no place for a size that varies.
        encoding = "bytes" if dtype == _FLOAT64 or None in shape else "none"
    encoding = settings.get("encoding", encoding)
    remark = "rounded to 32 bits, as a plain list is" if (dtype, encoding) == (_FLOAT64, "none") else ""
    spec = {**plain.spec, **_TEXT} if (dtype, shape) == (STRING, ()) else plain.spec
    leaf = plain.replace(shape=shape, encoding=encoding, format_chosen=False, spec=spec)
    return Feature(leaf, remark, may_round="dtype" in settings)
