"""Connects to the file system behind a URL: with the user's credentials, or anonymously if there are none."""

from __future__ import annotations

import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import fsspec

from rlds_dataset_mod.console import warn
from rlds_dataset_mod.errors import RldsModError, require_extra

if TYPE_CHECKING:
    from gcsfs.core import GCSFileSystem

HUB_ROOT = "hf://datasets"
# How long a connection may stay silent. A copy on the server is silent until it ends.
SILENCE_SECONDS = 60.0
# aiohttp does not notice silence while it is sending, so a whole request has a limit too.
_REQUEST_SECONDS = 900.0
# These log every request or login at INFO, which absl prints.
_CLIENT_LOGGERS = ("httpx", "httpx2", "botocore", "aiobotocore", "paramiko")
_GOOGLE_LOGIN = "run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS"
_AMAZON_LOGIN = "run `aws configure`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


@dataclass(frozen=True)
class Store:
    fs: fsspec.AbstractFileSystem
    # In a bucket a folder is only a prefix of names, and a file appears whole or not at all.
    is_bucket: bool = False
    when_refused: str = "Check the credentials in the URL or in fsspec's configuration."
    # Held during each request, for clients that threads cannot share.
    lock: AbstractContextManager = field(default_factory=nullcontext)


_stores: dict[tuple[int, str], Store] = {}
_connecting = threading.Lock()


def connect(root_url: str) -> Store:
    key = (os.getpid(), root_url)  # A client's event loop does not survive a fork.
    if key not in _stores:
        with _connecting:
            _stores[key] = _stores.get(key) or _new_store(root_url)
    return _stores[key]


def _new_store(root_url: str) -> Store:
    protocol = root_url.partition("://")[0]
    for name in _CLIENT_LOGGERS:
        _log_only_from(logging.WARNING, name)
    try:
        if root_url == HUB_ROOT:
            return _hugging_face()
        if protocol in ("gs", "gcs"):
            return _google()
        if protocol in ("s3", "s3a"):
            return _amazon()
        fs = fsspec.core.url_to_fs(root_url)[0]
    except (RldsModError, MemoryError):
        raise
    except Exception as error:  # An unknown protocol, a missing package, or a broken credentials file.
        raise RldsModError(f"Cannot open {root_url}: {error}") from error
    return Store(fs, lock=nullcontext() if fs.async_impl else threading.RLock())


def _log_only_from(level: int, name: str) -> None:
    """Leaves the logger alone if the user has set its level, or has asked for debugging output."""
    logger = logging.getLogger(name)
    if logger.level == logging.NOTSET and not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(level)


def _configured(*protocols: str) -> dict[str, Any]:
    """What the user has set in fsspec's files and FSSPEC_* variables, which outranks any choice made here."""
    return {name: value for key in protocols for name, value in fsspec.config.conf.get(key, {}).items()}


def _refusal_advice(is_anonymous: bool, login: str, anonymous_setting: str) -> str:
    if is_anonymous:
        return f"The request was anonymous, which can only read public data. To sign in, {login}."
    return (
        "The account needs to list and read a source, and also to write and delete in a target. "
        f"To sign in again, {login}. To read public data without signing in, set {anonymous_setting}."
    )


def _hugging_face() -> Store:
    require_extra("huggingface_hub", "hf", "An hf:// path")
    from huggingface_hub import HfFileSystem

    advice = (
        "The Hub also says this of a repository that does not exist, so check the spelling. "
        "For a private or gated one, run `hf auth login` or set HF_TOKEN."
    )
    options: dict[str, Any] = {**_configured("hf"), "skip_instance_cache": True}
    return Store(HfFileSystem(**options), when_refused=advice)


def _google() -> Store:
    require_extra("gcsfs", "gcs", "A gs:// path")
    from aiohttp import ClientTimeout

    # Not gcsfs's default class, which first asks a second service what kind of bucket this is.
    from gcsfs.core import GCSFileSystem

    _log_only_from(logging.CRITICAL, "gcsfs")  # It logs a traceback for each error that it also raises.
    # Most releases of gcsfs set no timeout, and wait for ever on a stalled connection.
    timeout = ClientTimeout(total=_REQUEST_SECONDS, sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    options = {"token": _google_token(), "requests_timeout": timeout, **_configured("gs", "gcs")}
    options |= {"use_listings_cache": False, "skip_instance_cache": True}
    fs = GCSFileSystem(**options)
    if options["token"] is None and not _can_sign_in(fs):
        warn("this Google Cloud machine has no usable service account, so gs:// requests are anonymous.")
        fs = GCSFileSystem(**options | {"token": "anon"})
    is_anonymous = fs.credentials.credentials is None
    return Store(fs, True, _refusal_advice(is_anonymous, _GOOGLE_LOGIN, "FSSPEC_GS_TOKEN=anon"))


def _can_sign_in(fs: GCSFileSystem) -> bool:
    """A machine without a service account still offers credentials, which fail when first used."""
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    try:
        fs.credentials.maybe_refresh()
    except (GoogleAuthError, HttpError):
        return False
    return True


def _google_token() -> str | None:
    """Left to itself, gcsfs waits for a metadata server that only Google's own machines have."""
    if os.environ.get("STORAGE_EMULATOR_HOST", "") not in ("", "default"):
        return "anon"
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.path.exists(
        os.path.join(gcloud, "application_default_credentials.json")
    ):
        return "google_default"
    return None if _is_on_google_cloud() else "anon"


def _is_on_google_cloud() -> bool:
    if os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return False
    with suppress(OSError), open("/sys/class/dmi/id/product_name") as product:
        if product.read().startswith("Google"):
            return True
    return any(name in os.environ for name in ("GCE_METADATA_HOST", "K_SERVICE", "CLOUD_RUN_JOB"))


def _amazon() -> Store:
    require_extra("s3fs", "s3", "An s3:// path")
    import botocore.session
    from s3fs import S3FileSystem

    options = _configured("s3", "s3a")
    if not options.keys() & {"anon", "key", "username", "profile", "client_kwargs"}:
        options["anon"] = botocore.session.Session().get_credentials() is None
    # Only botocore can repeat one block of an upload; its "legacy" mode is the one that retries a 429.
    retries = {
        "mode": os.environ.get("AWS_RETRY_MODE", "legacy"),
        "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 7)),
    }
    options["config_kwargs"] = {
        "retries": retries,
        "max_pool_connections": 32,
        "read_timeout": SILENCE_SECONDS,
        **options.get("config_kwargs", {}),
    }
    fs = S3FileSystem(**options | {"use_listings_cache": False, "skip_instance_cache": True})
    return Store(fs, True, _refusal_advice(fs.anon, _AMAZON_LOGIN, "FSSPEC_S3_ANON=true"))
