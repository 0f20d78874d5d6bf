"""The text of a file that a person typed or saved."""

from __future__ import annotations

import re

from rlds_dataset_mod import console
from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import describe_failed_download
from rlds_dataset_mod.storage import Location

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Almost any short text is also valid as unmarked UTF-16, so these are offered only where a zero byte is.
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
# The default suits prose, and refuses some tables of paths and units. Text in GBK mostly scores above this.
_MAX_MESS = 0.75


def read_file(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise RldsModError(f"cannot read {file}: {error.strerror or error}.") from None


def read_text(file: Location) -> str:
    """Warns if the file is not Unicode. Errors name the file."""
    data = read_file(file)
    try:
        text, warning = decode_text(data)
    except RldsModError as error:
        raise RldsModError(f"{file}: {error}.") from None
    if warning:
        console.warn(f"{file}: {warning}.")
    return text


def decode_text(
    data: bytes, encoding: str | None = None, cure: str = "save it as UTF-8"
) -> tuple[str, str | None]:
    """The text, with line feeds for line ends, and a warning if it is not Unicode.

    A byte-order mark overrules `encoding`. Messages lack the file's name, and end with `cure`.
    """
    from charset_normalizer import from_bytes

    if data.startswith(_WORKBOOK_MARKS):
        raise RldsModError("it is a workbook or an archive; save the sheet as CSV")
    if data and (failed_download := describe_failed_download(data[:256])):
        raise RldsModError(f"it {failed_download}")
    encodings = _WIDE_ENCODINGS if b"\0" in data else _ENCODINGS
    matches = from_bytes(data, cp_isolation=encodings, threshold=_MAX_MESS, preemptive_behaviour=False)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    warning = None
    if encoding and not (match is not None and match.bom):
        text = _decode_as(data, encoding, cure)
    elif match is None:
        raise RldsModError(f"it is not Unicode or Windows-1252 text; {cure}")
    else:
        text = str(match)
        if match.encoding == "cp1252" and not text.isascii():
            line = next(line for line in re.split("[\r\n]", text) if not line.isascii())[:120]
            warning = f"it is not UTF-8 and was read as Windows-1252. If {line!r} looks wrong, {cure}"
    if "\0" in text:
        raise RldsModError(f"it is not text; {cure}")
    # Joined files have byte-order marks inside them, and DOS tools end a file with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a")), warning


def _decode_as(data: bytes, encoding: str, cure: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise RldsModError(f"{encoding!r} is not the name of an encoding") from None
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise RldsModError(f"line {line} is not {encoding}; {cure}") from None
