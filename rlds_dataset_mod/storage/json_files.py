"""JSON metadata files, read as people's editors save them."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import describe_failed_download
from rlds_dataset_mod.storage import Location


def read_json(file: Location) -> dict[str, Any]:
    try:
        data = file.read_bytes()
    except FileNotFoundError:
        raise RldsModError(f"{file} is missing.") from None
    if failed_download := describe_failed_download(data[:256]):
        raise RldsModError(f"{file} {failed_download}.")
    try:
        content = json.loads(data)  # Given bytes, it reads past a BOM and recognises UTF-16.
    except (ValueError, RecursionError) as error:
        raise RldsModError(f"{file} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise RldsModError(f"{file} should hold a JSON object.")
    return content


def dump_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, sort_keys=True) + "\n").encode()


def digest(content: object) -> str:
    """A short hash of JSON content, whatever its spacing and key order."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
