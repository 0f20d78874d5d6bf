"""One value, such as one frame: decoded only when needed, and encoded once after its last edit."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import deflate
import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf, Shape, fits_shape
from rlds_dataset_mod.errors import DataError
from rlds_dataset_mod.images.decode import MAX_VALUE_BYTES, VALUE_LIMIT, decode_image, read_header
from rlds_dataset_mod.images.encode import JPEG_QUALITY, encode_jpeg, encode_png, fits_jpeg
from rlds_dataset_mod.records.framing import Buffer

_ZLIB_LEVEL = 6


class Edit(NamedTuple):
    apply: Callable[[np.ndarray], np.ndarray]
    # Given a stored image's height and width, whether `apply` would return it as it is.
    leaves_unchanged: Callable[[int, int], bool]
    is_thread_safe: bool = False


@dataclass(frozen=True, slots=True)
class Cell:
    """`stored` is an array, or bytes in the form that `leaf` describes. `step` is for messages."""

    stored: Buffer | np.ndarray
    leaf: Leaf
    step: int | None = None
    shape: Shape | None = None
    edits: tuple[Edit, ...] = ()

    def edited(self, edit: Edit) -> Cell:
        return Cell(self.stored, self.leaf, self.step, self.shape, (*self.edits, edit))

    def replacing(self, old: Cell) -> Cell:
        if not isinstance(self.stored, np.ndarray) or isinstance(old.stored, np.ndarray):
            return self
        try:
            if np.array_equal(old.value(), self.stored):
                return old
            return Cell(self.stored, self.leaf.replace(encoding=read_header(old.stored).format), self.step)
        except DataError:  # A mod may well replace a frame because it is damaged.
            return self

    def value(self) -> np.ndarray:
        try:
            value = self._decode()
            for edit in self.edits:
                value = edit.apply(value)
            return value
        except DataError as error:
            raise self._located(error) from None

    def encode(self, target: Leaf) -> tuple[Buffer, Shape | None]:
        """The bytes to store under `target`, and the value's shape where `target` stores that too."""
        stored_format = None
        if not isinstance(self.stored, np.ndarray):
            if not self.edits and target == self.leaf:
                return self.stored, self.shape
            if self.leaf.kind == target.kind == "image":
                try:
                    stored_format, height, width, *_ = read_header(self.stored)
                except DataError as error:
                    raise self._located(error) from None
                if self._needs_no_encoding(target, stored_format, height, width):
                    return self.stored, None
        value = self.value()
        if target.kind == "tensor":
            raw = value.tobytes()
            return bytes(
                deflate.zlib_compress(raw, _ZLIB_LEVEL)
            ) if target.encoding == "zlib" else raw, value.shape
        wanted = target.encoding if target.format_chosen else stored_format or self.leaf.encoding
        if wanted == "jpeg" and fits_jpeg(value.shape[2], value.dtype):
            return encode_jpeg(value, target.quality or JPEG_QUALITY), None
        return encode_png(value), None

    def _needs_no_encoding(self, target: Leaf, stored_format: str, height: int, width: int) -> bool:
        return (
            all(edit.leaves_unchanged(height, width) for edit in self.edits)
            and (target.dtype, target.shape[2]) == (self.leaf.dtype, self.leaf.shape[2])
            and (not target.format_chosen or target.encoding == stored_format)
            and target.quality is None
        )

    def _decode(self) -> np.ndarray:
        if isinstance(self.stored, np.ndarray):
            return self.stored
        if self.leaf.kind == "image":
            return decode_image(self.stored, self.leaf.shape[2], self.leaf.dtype)
        shape, dtype = self.shape or self.leaf.shape, self.leaf.dtype
        expected = None if None in shape else math.prod(side or 0 for side in shape) * dtype.itemsize
        raw = _inflate(self.stored, expected) if self.leaf.encoding == "zlib" else self.stored
        try:
            value = np.frombuffer(raw, dtype).reshape([-1 if side is None else side for side in shape])
        except ValueError:
            raise DataError(f"its {len(raw):,} bytes are not a {shape} array of {dtype}") from None
        if not fits_shape(value.shape, self.leaf.shape):
            raise DataError(f"its shape is {value.shape}, but {self.leaf.shape} is declared")
        return value

    def _located(self, error: DataError) -> DataError:
        step = "" if self.step is None else f"step {self.step}, "
        return DataError(f"{step}key {self.leaf.key}: {error}")


def _inflate(data: Buffer, expected: int | None) -> bytes:
    if expected is not None and not 0 <= expected <= MAX_VALUE_BYTES:
        raise DataError(f"the zlib tensor claims {expected:,} bytes, past {VALUE_LIMIT}")
    limit = MAX_VALUE_BYTES if expected is None else expected
    try:
        # Measured before it is kept, so that a small record cannot take the limit in memory.
        if expected is None and len(data) > 1 << 16 and _inflates_past(data, limit):
            raise DataError(f"the zlib tensor expands past {VALUE_LIMIT}")
        inflater = zlib.decompressobj()
        raw = inflater.decompress(data, limit + 1)
    except zlib.error as error:
        raise DataError(f"the zlib tensor is corrupt ({error})") from None
    if len(raw) > limit:
        raise DataError(f"the zlib tensor expands past the limit of {limit:,} bytes that its shape sets")
    if not inflater.eof:
        raise DataError("the zlib tensor is truncated")
    return raw


def _inflates_past(data: Buffer, limit: int) -> bool:
    inflater, size = zlib.decompressobj(), 0
    for start in range(0, len(data), 1 << 14):
        size += len(inflater.decompress(data[start : start + (1 << 14)]))
        if size > limit:
            return True
    return False
