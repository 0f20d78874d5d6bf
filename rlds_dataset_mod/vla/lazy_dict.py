"""A dict whose costly values are computed when they are first read."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any, NamedTuple


class Lazy(NamedTuple):
    compute: Callable[[], object]


class LazyDict(dict[str, Any]):
    """A real dict, since trainers walk samples with `isinstance(value, dict)`. No reader sees a Lazy."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Lazy):
            value = self[key] = value.compute()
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
