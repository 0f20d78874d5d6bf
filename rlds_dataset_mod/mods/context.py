"""What a running job knows, and the `mod_features` and `mod_dataset` of a NumPy mod need to know too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# The mod whose overriding classmethod is running, so that its call to super() keeps the parameters.
running_mod: ContextVar[object] = ContextVar("running_mod", default=None)
# The index in its split of the first episode of the slice that a generator_fcn was asked for.
slice_start: ContextVar[int] = ContextVar("slice_start", default=0)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
