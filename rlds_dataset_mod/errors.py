"""The errors that users see, and pieces of their messages."""

from __future__ import annotations

import difflib
import importlib.util
from collections.abc import Iterable


class RldsModError(Exception):
    """A failure whose message is all that the user needs; commands print it without a traceback."""


class DataError(RldsModError):
    """The input is damaged. Only these errors can be skipped."""


class ModError(RldsModError):
    """A mod raised, or made a value that does not fit its feature."""


def out_of_memory() -> RldsModError:
    return RldsModError(
        "There is not enough memory. The input is not at fault, and finished work is kept: "
        "use fewer --n_workers, or allow the process more memory."
    )


def missing_extra(module: str, extra: str, needed_by: str) -> RldsModError:
    return RldsModError(
        f"{needed_by} needs {module}, which is not installed. "
        f"Install it with: pip install 'rlds_dataset_mod[{extra}]' (in a checkout: pip install '.[{extra}]')"
    )


def require_extra(module: str, extra: str, needed_by: str) -> None:
    """Fails with the install command if `module` is absent, without paying for its import."""
    if importlib.util.find_spec(module) is None:
        raise missing_extra(module, extra, needed_by)


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def listed(items: Iterable[object], limit: int = 40, separator: str = ", ") -> str:
    names = [str(item) for item in items]
    if len(names) > limit:
        names[limit:] = [f"and {len(names) - limit} more"]
    return separator.join(names) or "none"
