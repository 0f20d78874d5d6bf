"""Repeats a request whose failure may pass, and explains the failure that stays."""

from __future__ import annotations

import errno
import random
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.storage.stores import Store

T = TypeVar("T")

# gcsfs and botocore also retry, so the limit is a time: counts of attempts would multiply.
PATIENCE_SECONDS = 60.0
FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 16.0
_SILENT_SECONDS = 10.0
# By name, as aiohttp, botocore, requests and google-auth share no base class and need not be installed.
_CONNECTION_FAILURES = {
    *("ConnectionError", "TimeoutError", "Timeout", "gaierror", "IncompleteRead", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError", "HTTPClientError", "ResponseParserError"),
    *("TransportError", "ChecksumError", "FlexibleChecksumError"),
}


def with_retries(request: Callable[[], T], url: str, store: Store) -> T:
    """The result of `request`, which must be safe to repeat. Every failure is an OSError that names `url`."""
    started, attempt, has_warned = time.monotonic(), 0, False
    while True:
        try:
            with store.turn:
                return request()
        except Exception as error:
            waited = time.monotonic() - started
            # One request that timed out can use up all the patience, and deserves a second.
            if not _may_pass(error) or (attempt and waited > PATIENCE_SECONDS):
                raise explain(error, url, store) from error
            if waited > _SILENT_SECONDS and not has_warned:
                warn(f"{url}: {_cause(error)}; trying again.")
                has_warned = True
        time.sleep(min(FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
        attempt += 1


def explain(error: Exception, url: str, store: Store) -> OSError:
    if _may_pass(error):
        advice = "Check the network and the endpoint, then run the same command: finished work is kept."
        return OSError(errno.EIO, f"still failing after retries ({_cause(error)}). {advice}", url)
    # gcsfs reports a 403 as a plain OSError.
    if (
        _status(error) in (401, 403)
        or isinstance(error, PermissionError)
        or str(error).startswith("Forbidden")
    ):
        return PermissionError(errno.EACCES, f"access denied ({_cause(error)}). {store.when_refused}", url)
    if _status(error) == 404 or isinstance(error, FileNotFoundError | NotADirectoryError):
        advice = "Check the spelling" + (", and that the bucket exists." if store.is_bucket else ".")
        return FileNotFoundError(errno.ENOENT, f"not found. {advice}", url)
    if isinstance(error, NotImplementedError):
        return OSError(errno.ENOTSUP, "this kind of storage cannot do that; it may be read-only.", url)
    return OSError(errno.EIO, _cause(error), url)


def _may_pass(error: BaseException) -> bool:
    names = {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}
    if "SSLCertVerificationError" in names:
        return False
    status = _status(error) or 0
    return status in (408, 429) or (status >= 500 and status != 501) or bool(names & _CONNECTION_FAILURES)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """s3fs and fsspec's HTTP client wrap what went wrong, the latter even a 503 as FileNotFoundError."""
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        status = getattr(link, "status", None) or getattr(link, "code", None)  # aiohttp, gcsfs
        if str(status).isdecimal():
            return int(str(status))
    return None


def _cause(error: BaseException) -> str:
    *_, first = _chain(error)
    text = " ".join(str(first).split())[:300].rstrip(".") or type(first).__name__
    status = _status(error)
    return f"HTTP {status}: {text}" if status else text
