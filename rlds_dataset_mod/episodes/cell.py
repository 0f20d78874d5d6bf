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
from rlds_dataset_mod.images.decode import (
    MAX_VALUE_BYTES,
    VALUE_LIMIT,
    ImageHeader,
    decode_image,
    decode_planes,
    read_header,
)
from rlds_dataset_mod.images.encode import JPEG_QUALITY, encode_jpeg, encode_planes, encode_png, fits_jpeg
from rlds_dataset_mod.images.planes import MIN_SIDE, Planes
from rlds_dataset_mod.images.video import VideoFrame
from rlds_dataset_mod.records.framing import Buffer

_ZLIB_LEVEL = 6


class Edit(NamedTuple):
    apply: Callable[[np.ndarray], np.ndarray]
    # Given a stored image's height and width, whether `apply` would return it as it is.
    leaves_unchanged: Callable[[int, int], bool]
    is_thread_safe: bool = False
    # The same edit on a JPEG's planes, if it has one. It returns None for a picture that needs `apply`.
    apply_to_planes: Callable[[Planes], Planes | None] | None = None
    # Planes give other bytes than RGB does, so they are used only if just one edit asks and the others can.
    prefers_planes: bool = False
    is_pure: bool = False  # Whether equal values always give equal results, so that repeats may be skipped.


@dataclass(slots=True)  # Never changed, but `frozen` would triple the cost of making one for each frame.
class Cell:
    """`stored` is an array, bytes in the form that `leaf` describes, or a place in a video.

    `step` is for messages.
    """

    stored: Buffer | np.ndarray | VideoFrame
    leaf: Leaf
    step: int | None = None
    shape: Shape | None = None
    edits: tuple[Edit, ...] = ()

    @property
    def is_encoded(self) -> bool:
        """Whether `stored` is bytes."""
        return not isinstance(self.stored, np.ndarray | VideoFrame)

    def edited(self, edit: Edit) -> Cell:
        return Cell(self.stored, self.leaf, self.step, self.shape, (*self.edits, edit))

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
        if not isinstance(self.stored, np.ndarray | VideoFrame):
            if not self.edits and target == self.leaf:
                return self.stored, self.shape
            if self.leaf.kind == target.kind == "image":
                header = self._header(self.stored)
                stored_format = header.format
                if self._needs_no_encoding(target, header):
                    return self.stored, None
                if stored_format == "jpeg" and (planes := self._edited_planes(self.stored, header, target)):
                    return encode_planes(planes, target.quality or JPEG_QUALITY), None
        value = self.value()
        if target.kind == "tensor":
            raw = value.tobytes()
            if target.encoding == "zlib":
                raw = bytes(deflate.zlib_compress(raw, _ZLIB_LEVEL))
            return raw, value.shape
        wanted = target.encoding if target.format_chosen else stored_format or self.leaf.encoding
        if wanted == "jpeg" and fits_jpeg(value.shape[2], value.dtype):
            return encode_jpeg(value, target.quality or JPEG_QUALITY), None
        return encode_png(value), None

    def header(self) -> ImageHeader | None:
        """That of a stored image or a video's frame, whatever the pending edits will make of it."""
        if isinstance(self.stored, np.ndarray) or self.leaf.kind != "image":
            return None
        return self._header(self.stored)

    def unedited_header(self) -> ImageHeader | None:
        return None if self.edits else self.header()

    def unedited_frame(self) -> VideoFrame | None:
        """Its place in a video, unless a pending edit changes the frame."""
        if not isinstance(self.stored, VideoFrame):
            return None
        height, width, _ = self.stored.clip.stream.shape
        return self.stored if all(edit.leaves_unchanged(height, width) for edit in self.edits) else None

    def _header(self, stored: Buffer | VideoFrame) -> ImageHeader:
        try:
            return stored.header if isinstance(stored, VideoFrame) else read_header(stored)
        except DataError as error:
            raise self._located(error) from None

    def _edited_planes(self, stored: Buffer, header: ImageHeader, target: Leaf) -> Planes | None:
        """The edited picture, if it can go from JPEG to JPEG without becoming RGB."""
        steps = [edit.apply_to_planes for edit in self.edits if edit.apply_to_planes]
        if not (
            len(steps) == len(self.edits)
            # Between two resizes, RGB clips what the first overshot, which planes would carry on.
            and sum(edit.prefers_planes for edit in self.edits) == 1
            and (target.encoding == "jpeg" or not target.format_chosen)
            and (self.leaf.dtype, self.leaf.shape[2]) == (np.uint8, header.channels)
        ):
            return None
        planes = decode_planes(stored, header)
        for step in steps:
            planes = step(planes) if planes and min(planes.size) >= MIN_SIDE else None
        return planes if planes and min(planes.size) >= MIN_SIDE else None

    def _needs_no_encoding(self, target: Leaf, header: ImageHeader) -> bool:
        return (
            all(edit.leaves_unchanged(header.height, header.width) for edit in self.edits)
            and (target.dtype, target.shape[2]) == (self.leaf.dtype, self.leaf.shape[2])
            and (not target.format_chosen or target.encoding == header.format)
            and target.quality is None
        )

    def _decode(self) -> np.ndarray:
        if isinstance(self.stored, np.ndarray):
            return self.stored
        if isinstance(self.stored, VideoFrame):
            return self.stored.pixels()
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
