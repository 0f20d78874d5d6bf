"""Names the mod that failed."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlds_dataset_mod.episodes.column import FeatureMismatch
from rlds_dataset_mod.errors import DataError, ModError, RldsModError, missing_extra, out_of_memory

_PACKAGE = str(Path(__file__).parents[1])
_READING_PACKAGES = tuple(f"{_PACKAGE}/{name}/" for name in ("formats", "images", "records", "storage"))
_INSTALL_DLIMP = (
    "It pins an old TensorFlow, so install it without its dependencies: "
    "pip install --no-deps git+https://github.com/kvablack/dlimp"
)


class _OutOfMemory(RldsModError):
    """Passes through the `blame` of other mods further out."""


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Turns what the block raises into a ModError. What is not the mod's fault is not blamed on it."""
    try:
        yield
    except (DataError, ModError, _OutOfMemory):
        raise
    except (RldsModError, FeatureMismatch) as error:
        raise ModError(f"{culprit}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorflow":
            raise missing_extra("tensorflow", "tf", culprit) from None
        if isinstance(error, ModuleNotFoundError) and error.name == "dlimp":
            raise ModError(f"{culprit} needs dlimp, which is not installed. {_INSTALL_DLIMP}") from None
        if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
            raise _OutOfMemory(f"{out_of_memory()} It ran out in {culprit}.") from error
        if isinstance(error, OSError | ImportError) and _arose_in_our_code(error):
            raise
        raise ModError(f"{culprit} failed:\n{_users_traceback(error)}") from error


def _arose_in_our_code(error: BaseException) -> bool:
    """As when a mod reads a column, and reading the source's file fails."""
    frames = traceback.walk_tb(error.__traceback__)
    files = [frame.f_code.co_filename for frame, _ in frames]
    return any(file.startswith(_READING_PACKAGES) for file in files)


def _users_traceback(error: BaseException) -> str:
    frame = error.__traceback__
    while frame and frame.tb_next and _is_ours(frame.tb_frame.f_code.co_filename):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).rstrip()


def _is_ours(file: str) -> bool:
    is_users = file == f"{_PACKAGE}/mod_functions.py"
    return (file.startswith(f"{_PACKAGE}/") and not is_users) or file.endswith("contextlib.py")
