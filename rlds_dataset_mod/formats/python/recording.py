"""An episode of nested dicts, lists, tensors and pictures, as plain NumPy values by path."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from rlds_dataset_mod.episodes.leaf import STRING, Leaf, Path
from rlds_dataset_mod.episodes.pictures import must_be_exact
from rlds_dataset_mod.errors import DataError, listed

# An entry has a value for each step, or just one outside "steps". It is an array with the steps first, an
# HDF5 dataset that behaves like one, or a list of arrays. Text and files are bytes in object arrays.
Recording = dict[Path, Any]

STEPS = "steps"
FLAGS = ("is_first", "is_last", "is_terminal")


class PythonNumbers(list):
    """Values that came as plain ints and floats, so that nobody chose their dtype."""


def key_of(path: Path) -> str:
    return "/".join(path)


def flatten(episode: object, is_left_out: Callable[[Path], bool]) -> Recording:
    """Copies every value, since the caller may use its buffers again. Raises DataError."""
    if not isinstance(episode, Mapping):
        raise DataError(f"an episode is a dict with the key 'steps', not {_type_of(episode)}")
    recording: Recording = {}
    constants = {}
    for path, value in _entries(episode, (), is_left_out):
        if path[0] != STEPS:
            found: Recording = {path: [_as_array(value, path)]}
        elif _is_single(value):
            if path == (STEPS,):
                raise DataError(f"steps is {_type_of(value)}, not a list of dicts or a dict of arrays")
            constants[path] = value
            continue
        elif _is_tensor(value):
            found = {path: _as_array(value, path)}
        else:
            found = _columns_of_rows(value, path, is_left_out)
        if repeated := found.keys() & recording.keys():
            raise DataError(f"key {key_of(min(repeated))}: it is given twice")
        recording |= found
    if (STEPS,) in recording:
        raise DataError("steps must be a list of dicts or a dict of arrays")
    steps = count_steps(recording)
    for path, value in constants.items():
        recording[path] = _list_for(value)([_as_array(value, path)] * steps)
    return recording


def count_steps(recording: Recording) -> int:
    """The length that most step features have, so that a message can name the one that differs."""
    lengths = [len(values) for path, values in recording.items() if path[0] == STEPS]
    if not any(lengths):
        raise DataError("it has no steps")
    return max(filter(None, lengths), key=lengths.count)


def with_flags(recording: Recording, is_terminal: bool = True) -> Recording:
    """Adds those of the RLDS flags that are absent. `is_terminal` is the last step's."""
    step = np.arange(count_steps(recording))
    flags = (step == 0, step == step[-1], (step == step[-1]) & is_terminal)
    return {(STEPS, name): values for name, values in zip(FLAGS, flags, strict=True)} | recording


def measure(recording: Recording) -> tuple[int, int]:
    """The bytes that its values take, and their checksum."""
    size, hasher = 0, xxhash.xxh3_64()
    for path, values in sorted(recording.items()):
        for array in values if isinstance(values, list) else [values]:
            hasher.update(f"{path}{array.dtype.str}{array.shape}".encode())
            for data in array.flat if array.dtype == STRING else [array.reshape(-1).view(np.uint8).data]:
                hasher.update(len(data).to_bytes(8, "little"))
                hasher.update(data)
                size += len(data)
    return size, hasher.intdigest()


def _entries(value: object, path: Path, is_left_out: Callable[[Path], bool]) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, Mapping):
        yield path, value
        return
    for name in value:
        inner = (*path, *(part for part in str(name).split("/") if part))
        if inner == path:
            raise DataError(f"{key_of(path) or 'the episode'} has a key without a name")
        if not is_left_out(inner):
            yield from _entries(value[name], inner, is_left_out)


def _columns_of_rows(rows: Iterable[object], path: Path, is_left_out: Callable[[Path], bool]) -> Recording:
    columns: Recording = {}
    for step, row in enumerate(rows):
        entries = list(_entries(row, path, is_left_out))
        paths = {inner for inner, _ in entries}
        if len(paths) < len(entries):
            raise DataError(f"step {step} gives a key twice")
        if not step:
            columns = {inner: _list_for(value)() for inner, value in entries}
        for verb, odd in (("lacks", columns.keys() - paths), ("adds", paths - columns.keys())):
            if odd:
                raise DataError(f"step {step} {verb} {listed(map(key_of, sorted(odd)))}, unlike step 0")
        for inner, value in entries:
            columns[inner].append(_as_array(value, inner, f"step {step}, "))
    return columns


def _list_for(value: object) -> type[list]:
    return PythonNumbers if type(value) in (int, float) else list


def _is_picture(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def _is_tensor(value: object) -> bool:
    """Whether it is one block of values; an object array may hold dicts, or arrays of several shapes."""
    return hasattr(value, "__array__") and str(getattr(value, "dtype", "")) != "object"


def _is_single(value: object) -> bool:
    return (
        isinstance(value, str | bytes | bytearray)
        or not isinstance(value, Iterable)
        or getattr(value, "shape", None) == ()
    )


def _type_of(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def _as_array(value: object, path: Path, step: str = "") -> np.ndarray:
    try:
        return _convert(value, path)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{step}key {key_of(path)}: {error}. To leave it out, pass features={{{key_of(path)!r}: None}}"
        ) from None


def _convert(value: Any, path: Path) -> np.ndarray:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bytes | bytearray | memoryview):
        return np.array(
            value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value), STRING
        )
    if _is_picture(value):
        holds_labels = value.mode == "P" and must_be_exact(
            Leaf(path, shape=(None, None, 1), dtype=np.dtype("uint8"), kind="image")
        )
        is_coded = value.mode in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB") and not holds_labels
        value = value.convert("RGB") if is_coded else value
    elif hasattr(value, "detach"):  # A torch tensor, which may be on a GPU or have a gradient.
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    elif isinstance(value, list | tuple) and not all(type(item) in (bool, int, float) for item in value):
        items = [_convert(item, path) for item in value]
        if len({(item.shape, item.dtype == STRING) for item in items}) > 1:
            raise ValueError("its items differ in shape or kind, so they make no array")
        return np.stack(items)
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise ValueError("it has masked values, which a dataset cannot hold; fill them first")
    array = np.array(np.asarray(value), order="C")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind in "SUT" or (
        array.dtype == STRING and array.ndim and not isinstance(value, list | tuple)
    ):
        return _convert(array.tolist(), path)
    if array.dtype == STRING and isinstance(array[()], str | bytes):
        return _convert(array[()], path)
    kind = _type_of(value) if array.dtype == STRING else f"of dtype {array.dtype}"
    raise TypeError(f"the value is {kind}, which RLDS cannot hold")
