"""The ways in which a folder's files become features."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from charset_normalizer import from_bytes

from rlds_dataset_mod.errors import DataError, listed
from rlds_dataset_mod.record_tools.pairing import Folder
from rlds_dataset_mod.records.example import encode_bytes, encode_floats
from rlds_dataset_mod.records.framing import Buffer, describe_failed_download

Features = dict[str, list[Buffer]]

IMAGE_EXTENSIONS = frozenset({"bmp", "gif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"})
DECODED_EXTENSIONS = frozenset({"bmp", "jpeg", "jpg", "png", "webp"})
JSON_EXTENSIONS = frozenset({"json"})


class Field(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def folder(self) -> Folder: ...

    def encode(self, path: str) -> Features: ...


@dataclass(frozen=True)
class FileBytes:
    """`<name>/encoded` and `<name>/format`."""

    name: str
    folder: Folder

    def encode(self, path: str) -> Features:
        data = _read(path)
        if self.folder.extensions == IMAGE_EXTENSIONS and (
            failed_download := describe_failed_download(data[:256])
        ):
            raise DataError(f"{path} {failed_download}.")
        extension = os.fsencode(os.path.splitext(path)[1][1:])
        return {
            f"{self.name}/encoded": encode_bytes([data]),
            f"{self.name}/format": encode_bytes([extension]),
        }


@dataclass(frozen=True)
class Pixels:
    """Raw uint8 pixels. The record does not hold their size, so all must have that of `first_file`."""

    name: str
    folder: Folder
    channels: int
    first_file: str = ""
    size: tuple[int, ...] = ()

    def sized_like(self, first_file: str) -> Pixels:
        return replace(self, first_file=first_file, size=self._decode(first_file).shape[:2])

    def encode(self, path: str) -> Features:
        pixels = self._decode(path)
        if pixels.shape[:2] != self.size:
            raise DataError(
                f"{path} is {pixels.shape[1]}x{pixels.shape[0]}, but {self.first_file} is "
                f"{self.size[1]}x{self.size[0]}; raw pixels must all have one size."
            )
        return {self.name: encode_bytes([pixels.tobytes()])}

    def _decode(self, path: str) -> np.ndarray:
        # Imported here, so that packing files as they are does not load the codecs.
        from rlds_dataset_mod.images.decode import decode_image

        try:
            return decode_image(_read(path), self.channels, np.dtype(np.uint8))
        except DataError as error:
            raise DataError(f"{path}: {error}.") from None


@dataclass(frozen=True)
class JsonFloats:
    """The number, or list of numbers, that a JSON object has under `name`."""

    name: str
    folder: Folder

    def encode(self, path: str) -> Features:
        data = _read(path)
        try:
            # Any encoding will do, unlike in a table, since only numbers are taken from the file.
            content = json.loads(str(from_bytes(data).best() or ""))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(content, dict):
            raise DataError(f"{path} should hold a JSON object with the key {self.name!r}.")
        if self.name not in content:
            raise DataError(f"{path} has no {self.name!r}; its keys are: {listed(content)}.")
        value = content[self.name]
        try:
            with np.errstate(over="ignore"):
                numbers = np.array([_number(item) for item in np.array(value, object).flat], np.float32)
            if not numbers.size or not np.isfinite(numbers).all():
                raise ValueError
        except (TypeError, ValueError, OverflowError):
            raise DataError(
                f"{path}: {self.name!r} is {json.dumps(value)[:80]}, not a finite number."
            ) from None
        return {self.name: encode_floats(numbers)}


def _number(item: str | float) -> float:
    if isinstance(item, bool):
        raise TypeError
    return float(item)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
