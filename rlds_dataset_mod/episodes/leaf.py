"""The nodes of a feature tree."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

Json = dict[str, Any]
Path = tuple[str, ...]
Shape = tuple[int | None, ...]
# "none" states that a feature has no role, whatever its name suggests.
Role = Literal[
    "camera", "depth", "mask", "action", "state", "instruction", "success", "reward", "done", "none"
]

STRING = np.dtype(object)
# NumPy has no bfloat16, so its values are carried as two opaque bytes.
BFLOAT16 = np.dtype("V2")


def to_dtype(dtype: DTypeLike) -> np.dtype:
    if isinstance(dtype, str) and dtype in ("string", "bfloat16"):
        return STRING if dtype == "string" else BFLOAT16
    result = np.dtype(dtype)
    return STRING if result.kind in "SU" else result


def dtype_name(dtype: np.dtype) -> str:
    return {STRING: "string", BFLOAT16: "bfloat16"}.get(dtype, dtype.name)


def fits_shape(shape: Shape, declared: Shape) -> bool:
    return len(shape) == len(declared) and all(d in (None, n) for n, d in zip(shape, declared, strict=True))


@dataclass(frozen=True)
class Level:
    """A Sequence or Dataset around a node; `depth` is the length of the path at which it stands."""

    depth: int
    length: int | None = None
    is_dataset: bool = False
    spec: Json = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Node:
    """A FeaturesDict, or as a Leaf one feature. `spec` is its part of features.json, kept for its docs."""

    path: Path
    levels: tuple[Level, ...] = field(default=(), repr=False)
    spec: Json = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def key(self) -> str:
        """The name in the Example. Never split it: a feature's own name may contain "/"."""
        return "/".join(self.path)

    @property
    def per_step(self) -> bool:
        return self.path[:1] == ("steps",) and bool(self.levels) and self.levels[0].depth == 1

    def is_under(self, path: Path) -> bool:
        return self.path[: len(path)] == path


@dataclass(frozen=True)
class Leaf(Node):
    """One stored feature. `shape` and `dtype` describe one value, which for a step feature is one step's.

    `encoding` is "none", "bytes" or "zlib" for a tensor, and "jpeg", "png" or "" for an image.
    An opaque leaf is of a class that mods cannot read; its bytes pass through.
    """

    shape: Shape = ()
    dtype: np.dtype = STRING
    kind: Literal["tensor", "image", "opaque"] = "tensor"
    encoding: str = "none"
    # A declared image format is only a hint unless a mod chose it.
    format_chosen: bool = field(default=False, repr=False)
    # Set when even a JPEG that needs no edit must be encoded again.
    quality: int | None = field(default=None, repr=False)
    channels_flipped: bool = field(default=False, compare=False, repr=False)
    labels: bytes | None = field(default=None, compare=False, repr=False)
    role: Role | None = field(default=None, compare=False, repr=False)
    role_is_guess: bool = field(default=False, compare=False, repr=False)
    # One for each element of the flattened value.
    names: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    # What the source's format calls it, such as "observation.images.top".
    alias: str | None = field(default=None, compare=False, repr=False)

    def replace(self, **changes: Any) -> Leaf:
        """A copy with another `shape`, `dtype`, `kind`, `encoding`, `role` or `names`."""
        if "dtype" in changes:
            changes["dtype"] = to_dtype(changes["dtype"])
        if "shape" in changes:
            changes["shape"] = tuple(None if side is None else int(side) for side in changes["shape"])
            if changes["shape"] != self.shape:
                changes.setdefault("names", None)
        if changes.get("names") is not None:
            changes["names"] = tuple(changes["names"])
        if "role" in changes:
            changes.setdefault("role_is_guess", False)
        elif self.role_is_guess and changes.get("dtype", self.dtype) != self.dtype and len(self.shape) > 1:
            changes["role"] = None  # What a picture shows is guessed from its dtype too.
        if changes.get("kind", self.kind) != self.kind:
            changes.setdefault("encoding", "png" if changes["kind"] == "image" else "none")
        if "encoding" in changes:
            changes.setdefault("format_chosen", True)
        return dataclasses.replace(self, **changes)

    @cached_property
    def storage(self) -> tuple:
        """Equal for two leaves whose stored values are interchangeable."""
        return (self.kind, self.shape, self.dtype, self.encoding)

    @property
    def is_numeric(self) -> bool:
        return self.kind != "opaque" and self.dtype.kind in "biuf"

    @property
    def is_text(self) -> bool:
        return self.kind == "tensor" and self.dtype == STRING

    @property
    def is_blob(self) -> bool:
        """Whether each value is one string of bytes, rather than part of a flat list."""
        return self.kind == "image" or self.encoding != "none"

    @property
    def stores_shape(self) -> bool:
        return self.kind == "tensor" and self.shape.count(None) > 1

    @property
    def is_optional(self) -> bool:
        return bool(self.spec.get("tensor", {}).get("optional"))

    @property
    def label_names(self) -> list[str]:
        return [name.strip() for name in (self.labels or b"").decode().split("\n") if name.strip()]

    def describe(self) -> str:
        if self.kind == "opaque":
            text = self.spec["pythonClassName"].rpartition(".")[2]
        else:
            encoding = "" if self.encoding in ("", "none") else f", {self.encoding}"
            text = f"{self.kind.title()}({self.shape}, {dtype_name(self.dtype)}{encoding})"
        for _ in self.levels[self.per_step :]:
            text = f"Sequence({text})"
        return text

    def storage_problem(self) -> str | None:
        """Why TFDS could not read this leaf, if it could not."""
        if self.kind == "image":
            if len(self.shape) != 3 or self.shape[2] not in (None, 1, 2, 3, 4):
                return "an image is (height, width, 1 to 4 channels)"
            if self.encoding not in ("", "png", "jpeg"):
                return "an image is stored as png or jpeg"
            if self.encoding == "jpeg" and (self.dtype != np.uint8 or self.shape[2] not in (1, 3)):
                return "a JPEG is uint8 with 1 or 3 channels"
            if self.dtype not in (np.uint8, np.uint16) and (self.dtype, self.shape[2]) != (np.float32, 1):
                return "an image is uint8, uint16, or float32 with one channel"
        elif self.encoding not in ("none", "bytes", "zlib"):
            return "a tensor's encoding is none, bytes or zlib"
        elif self.is_blob and self.dtype in (STRING, np.uint32):
            return f"TFDS cannot decode {dtype_name(self.dtype)} from {self.encoding}"
        elif not self.is_blob and self.shape.count(None) > (0 if self.levels else 1):
            return 'with these unknown sizes it needs encoding="bytes" or "zlib"'
        return None
