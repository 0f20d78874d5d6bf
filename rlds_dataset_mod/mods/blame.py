"""Names the mod that failed."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlds_dataset_mod.episodes.column import FeatureMismatch
from rlds_dataset_mod.errors import DataError, ModError, RldsModError, missing_extra

_PACKAGE = str(Path(__file__).parents[1])


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Turns what the block raises into a ModError. Damaged input is not the mod's fault and passes."""
    try:
        yield
    except (DataError, ModError):
        raise
    except (RldsModError, FeatureMismatch) as error:
        raise ModError(f"{culprit}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "tensorflow":
            raise missing_extra("tensorflow", "tf", culprit) from None
        raise ModError(f"{culprit} failed:\n{_users_traceback(error)}") from error


def _users_traceback(error: BaseException) -> str:
    frame = error.__traceback__
    while frame and frame.tb_next and _is_ours(frame.tb_frame.f_code.co_filename):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame)).rstrip()


def _is_ours(file: str) -> bool:
    return file.startswith(f"{_PACKAGE}/") or file.endswith("contextlib.py")
