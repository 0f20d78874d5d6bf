"""A dict whose costly values are computed when they are first read."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any

import numpy as np


class Lazy:
    """An array. It passes for one too, since tf.nest and dm-tree read a dict's values without asking it."""

    def __init__(self, compute: Callable[[], object]) -> None:
        self._compute = compute
        self._value: object = None

    def value(self) -> Any:
        if self._value is None:
            self._value = self._compute()
        return self._value

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value(), dtype) if copy else np.asarray(self.value(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value(), name)


class LazyDict(dict[str, Any]):
    """A real dict, since trainers walk samples with `isinstance(value, dict)`."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Lazy):
            value = self[key] = value.value()
        return value

    def __iter__(self) -> Iterator[str]:
        # With dict's own __iter__, `dict(sample)` and `{**sample}` would copy past __getitem__.
        return super().__iter__()

    def is_pending(self, key: str) -> bool:
        return isinstance(super().__getitem__(key), Lazy)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return dict, (dict(self),)

    popitem = MutableMapping.popitem
    setdefault = MutableMapping.setdefault
