"""Repeats a request after a temporary failure, and explains a failure that stays."""

from __future__ import annotations

import errno
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from http.client import responses
from typing import Protocol, TypeVar

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.storage.stores import Store

T = TypeVar("T")

# gcsfs and botocore also retry, so the limit is a time: counts of attempts would multiply.
PATIENCE_SECONDS = 60.0
FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 16.0
_WARN_AFTER_SECONDS = 10.0
# A server may say how long to wait. The Hugging Face Hub counts requests in windows of five minutes.
RATE_LIMIT_PATIENCE_SECONDS = 660.0
# The commands have messages of their own for these.
NOT_ABOUT_STORAGE = (MemoryError, ImportError)
# By name, as aiohttp, botocore, requests and google-auth share no base class and need not be installed.
_CONNECTION_FAILURES = {
    *("ConnectionError", "TimeoutError", "Timeout", "gaierror", "IncompleteRead", "IncompleteReadError"),
    *("ClientConnectionError", "ClientPayloadError", "HTTPClientError", "ResponseParserError"),
    *("TransportError", "ChecksumError", "FlexibleChecksumError", "ChunkedEncodingError"),
}
# These are reported as connection failures too, but waiting does not cure them.
_LASTING_FAILURES = {"SSLCertVerificationError", "OfflineModeIsEnabled", "UnsupportedProtocol"}


def with_retries(request: Callable[[], T], url: str, store: Store) -> T:
    """The result of `request`, which must be safe to repeat. Every failure is an OSError that names `url`."""
    started, attempt, has_warned = time.monotonic(), 0, False
    while True:
        try:
            with store.lock:
                return request()
        except NOT_ABOUT_STORAGE:
            raise
        except Exception as error:
            waited, asked = time.monotonic() - started, _requested_pause(error)
            if asked:
                has_patience = waited + asked <= RATE_LIMIT_PATIENCE_SECONDS
            else:  # One request that timed out can use up all the patience, and deserves a second.
                has_patience = not attempt or waited <= PATIENCE_SECONDS
            if not (_is_temporary(error) and has_patience):
                raise explain(error, url, store) from error
            if asked > _WARN_AFTER_SECONDS:
                warn(f"the server limits the rate of requests ({_cause(error)}); waiting as long as it asks.")
            elif waited > _WARN_AFTER_SECONDS and not has_warned:
                warn(f"{url}: {_cause(error)}; trying again.")
                has_warned = True
        backoff = min(FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        time.sleep(asked + backoff)
        attempt += 1


def explain(error: Exception, url: str, store: Store) -> OSError:
    if _is_temporary(error):
        cure = "Wait, or use fewer workers" if _status(error) == 429 else "Check the network and the endpoint"
        advice = f"{cure}, then run the same command: finished work is kept."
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


def _is_temporary(error: BaseException) -> bool:
    names = {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}
    if names & _LASTING_FAILURES:
        return False
    status = _status(error) or 0
    return status in (408, 429) or (status >= 500 and status != 501) or bool(names & _CONNECTION_FAILURES)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """s3fs and fsspec's HTTP client wrap what went wrong, the latter even a 503 as FileNotFoundError."""
    while error is not None:
        yield error
        error = error.__cause__


class _Response(Protocol):
    status_code: int
    headers: Mapping[str, str]


def _response(error: BaseException) -> _Response | None:
    """The reply behind an error of httpx or requests, which huggingface_hub uses."""
    found = (getattr(link, "response", None) for link in _chain(error))
    return next((response for response in found if hasattr(response, "status_code")), None)


def _requested_pause(error: BaseException) -> int:
    """The seconds that the server asks a client to wait, or 0."""
    if (response := _response(error)) is None:
        return 0
    until_reset = re.search(r"\br=0\s*;\s*t=(\d+)", response.headers.get("RateLimit", ""))
    seconds = until_reset[1] if until_reset else response.headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0


def _status(error: BaseException) -> int | None:
    if (response := _response(error)) is not None:
        return response.status_code
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, dict):  # botocore
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        status = getattr(link, "status", None) or getattr(link, "code", None)  # aiohttp, gcsfs
        if str(status).isdecimal():
            return int(str(status))
    return None


def _cause(error: BaseException) -> str:
    if (response := _response(error)) is not None:  # The error's own text may hold a signed URL.
        reason = response.headers.get("X-Error-Message") or responses.get(response.status_code, "")
        return f"HTTP {response.status_code}: {reason[:300].rstrip('.')}"
    *_, first = _chain(error)
    text = " ".join(str(first).split())[:300].rstrip(".") or type(first).__name__
    status = _status(error)
    return f"HTTP {status}: {text}" if status else text
