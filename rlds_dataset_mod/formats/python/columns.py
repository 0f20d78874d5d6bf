"""A recording's values as the columns of inferred features. What does not fit is named, never forced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlds_dataset_mod.console import counted
from rlds_dataset_mod.episodes.cell import Cell
from rlds_dataset_mod.episodes.column import Column
from rlds_dataset_mod.episodes.leaf import STRING, Path, Shape, dtype_name, fits_shape
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.formats.python.inference import Feature
from rlds_dataset_mod.formats.python.pictures import image_file
from rlds_dataset_mod.formats.python.recording import Recording, count_steps
from rlds_dataset_mod.images.decode import read_header


def column_loaders(features: Mapping[Path, Feature], recording: Recording) -> dict[str, partial[Column]]:
    """One for every feature, so that a key that is absent is an error unless a mod drops it."""
    steps = count_steps(recording)
    return {f.leaf.key: partial(_column, f, recording.get(path), steps) for path, f in features.items()}


def _column(feature: Feature, values: Any, steps: int) -> Column:
    leaf = feature.leaf
    if values is None:
        raise DataError(f"key {leaf.key}: the first episode has it, and this one does not")
    if leaf.per_step and len(values) != steps:
        raise DataError(
            f"key {leaf.key}: it has {counted(len(values), 'step')} where other keys have {steps}"
        )
    if leaf.kind == "image":
        return Column(leaf, _Frames(feature, values))
    try:
        if not isinstance(values, list):
            values = np.asarray(values)
            _check_shape(values.shape[1:], feature)
            values = _cast(values, feature)
        else:
            for value in values:
                _check_shape(value.shape, feature)
            values = [_cast(value, feature) for value in values]
    except DataError as error:
        raise DataError(f"key {leaf.key}: {error}") from None
    if isinstance(values, list) and leaf.is_blob:  # Its steps may differ in shape.
        return Column(leaf, [Cell(value, leaf, _step(feature, at)) for at, value in enumerate(values)])
    return Column(leaf, np.stack(values) if isinstance(values, list) else values)


class _Frames(Sequence[Cell]):
    """Makes each cell when it is asked for, so that frames in a file need not all be in memory."""

    def __init__(self, feature: Feature, values: Any) -> None:
        self._feature, self._values = feature, values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        if isinstance(position, range):
            return [self[one] for one in position]
        leaf, step = self._feature.leaf, _step(self._feature, position)
        try:
            return Cell(_frame(self._values[position], self._feature), leaf, step)
        except DataError as error:
            raise DataError(f"{'' if step is None else f'step {step}, '}key {leaf.key}: {error}") from None


def _step(feature: Feature, position: int) -> int | None:
    return position if feature.leaf.per_step else None


def _frame(value: np.ndarray | bytes, feature: Feature) -> np.ndarray | bytes:
    leaf = feature.leaf
    if file := image_file(value):
        header = read_header(file)
        # Decoding makes grey pictures coloured, which loses nothing.
        channels = leaf.shape[2] if (header.channels, leaf.shape[2]) == (1, 3) else header.channels
        _check_shape((header.height, header.width, channels), feature)
        if header.sample_bytes != leaf.dtype.itemsize:
            raise DataError(f"it has {8 * header.sample_bytes}-bit samples, but the feature is {leaf.dtype}")
        if file.rfind(b"\xff\xd9" if header.format == "jpeg" else b"IEND") < 0:
            raise DataError(f"the {header.format.upper()} image is truncated")
        if leaf.format_chosen and header.format != leaf.encoding:
            return Cell(file, leaf).value()
        return file
    if not isinstance(value, np.ndarray) or value.ndim < 2:
        raise DataError("it is neither an array of pixels nor a JPEG or PNG file")
    if value.ndim == 2:
        value = value[..., None]
    elif feature.is_channels_first:
        value = np.moveaxis(value, 0, -1)
    _check_shape(value.shape, feature)
    if value.dtype.kind == "f" != leaf.dtype.kind:  # A black frame of 0..1 would pass for one of 0..255.
        raise DataError(f"its dtype is {value.dtype}, but the feature is {leaf.describe()}")
    return _cast(value, feature)


def _check_shape(shape: Shape, feature: Feature) -> None:
    if not fits_shape(shape, feature.leaf.shape):
        raise DataError(f"its shape is {shape}, but the feature is {feature.leaf.describe()}")


def _cast(values: np.ndarray, feature: Feature) -> np.ndarray:
    """Another dtype is accepted where no value changes, as when a float happens to be written as 0."""
    dtype = feature.leaf.dtype
    if values.dtype == dtype or not values.size:
        return values.astype(dtype, copy=False)
    problem = f"its dtype is {dtype_name(values.dtype)}, but the feature is {feature.leaf.describe()}"
    if STRING in (values.dtype, dtype):
        raise DataError(problem)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if feature.may_round and dtype.kind == "f":
            changed = np.isinf(cast) != np.isinf(values)
        else:
            changed = ((cast.astype(values.dtype) != values) | (cast != values)) & (cast == cast)
    if changed.any():
        raise DataError(
            f"{problem}, which cannot hold {values[changed].flat[0]} "
            "(write_dataset takes another dtype in features=)"
        )
    return cast
