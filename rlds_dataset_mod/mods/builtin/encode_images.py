"""encode_images."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rlds_dataset_mod.episodes.leaf import Leaf
from rlds_dataset_mod.episodes.schema import Schema
from rlds_dataset_mod.images.encode import JPEG_QUALITY, check_quality
from rlds_dataset_mod.images.planes import Planes
from rlds_dataset_mod.mods.bases import Keys
from rlds_dataset_mod.mods.builtin.pictures import PictureMod, checked_roles


class EncodeImages(PictureMod):
    """Stores pictures as JPEG or PNG at the size they have; a raw uint8 Tensor becomes an Image."""

    def __init__(
        self,
        format: Literal["jpeg", "png"] = "jpeg",
        quality: int = JPEG_QUALITY,
        keys: Keys | None = None,
        roles: dict[str, str] | None = None,
    ) -> None:
        check_quality(quality)
        if format == "png" and quality != JPEG_QUALITY:
            raise ValueError("quality is for JPEG; a PNG is lossless")
        self._format, self._quality, self._keys = format, quality, keys
        if roles is not None:
            self._roles = checked_roles(roles)

    def select(self, schema: Schema) -> list[Leaf]:
        chosen = super().select(schema)
        if self._format == "jpeg":
            self._note_roles(chosen)
            for leaf in chosen:
                if (role := self._pictures[leaf.key].role) != "colour":
                    self.warn(f"{leaf.key} looks like {role}, whose values JPEG will change.")
        return chosen

    def _reason_to_leave(self, leaf: Leaf) -> str | None:
        role = self._pictures[leaf.key].role
        if self._format == "jpeg" and role != "colour":
            return f"it is taken as {role}, whose values JPEG would change (roles= overrules that)"
        if problem := self.output(leaf).storage_problem():
            return problem
        if leaf.kind == "tensor" and (leaf.dtype != np.uint8 or len(leaf.shape) != 3):
            return f"it is a {leaf.describe()}, which becomes an Image only if keys= names it"
        return None

    def output(self, leaf: Leaf) -> Leaf:
        return leaf.replace(
            kind="image",
            shape=(*leaf.shape, 1) if len(leaf.shape) == 2 else leaf.shape,
            encoding=self._format,
            quality=None if self._quality == JPEG_QUALITY else self._quality,
        )

    def apply(self, value: np.ndarray, leaf: Leaf) -> np.ndarray:
        return value[..., None] if value.ndim == 2 else value

    def _leaves_unchanged(self, leaf: Leaf, height: int, width: int) -> bool:
        return True

    def _has_planar_form(self, leaf: Leaf) -> bool:
        return True

    def _apply_to_planes(self, planes: Planes, leaf: Leaf) -> Planes:
        return planes
