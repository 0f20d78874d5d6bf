"""The text of a table, in the encodings that editors and spreadsheets save."""

from __future__ import annotations

import codecs
import re

from rlds_dataset_mod.errors import RldsModError
from rlds_dataset_mod.records.framing import describe_failed_download

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Western languages do not put so many accented letters in a row; other scripts, misread, do.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")
_OTHER_ENCODING = 'save it as UTF-8, or name its encoding, as in encoding="gbk"'


def decode_table(data: bytes, encoding: str | None) -> tuple[str, str | None]:
    """The text, and a warning if its encoding had to be guessed. Errors lack the file's name."""
    if data.startswith(_WORKBOOK_MARKS):
        raise RldsModError("it is a workbook or an archive; save the sheet as CSV")
    if data and (failed_download := describe_failed_download(data[:256])):
        raise RldsModError(f"it {failed_download}")
    stated = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding)
    chosen, warning = stated or _unmarked_encoding(data), None
    try:
        text = data.decode(chosen)
    except LookupError:
        raise RldsModError(f"{chosen!r} is not the name of an encoding") from None
    except UnicodeDecodeError as error:
        number = len(data[: error.start + 1].splitlines())
        # Sound UTF-8 before the fault shows a mixed or damaged file, which no one encoding reads.
        is_western = not stated and data[: error.start].isascii() and not _NOT_WESTERN.search(data)
        text = data.decode("cp1252", errors="replace")
        if not is_western or "\ufffd" in text:
            raise RldsModError(f"line {number} is not {chosen}; {_OTHER_ENCODING}") from None
        line = data.splitlines()[number - 1].decode("cp1252")[:120]
        warning = f"it is not UTF-8 and was read as Windows-1252. If {line!r} looks wrong, {_OTHER_ENCODING}"
    if "\0" in text:
        raise RldsModError(f"it is not text; {_OTHER_ENCODING}")
    # Joined files have marks inside them, and DOS tools end a file with Ctrl-Z.
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a")), warning


def _unmarked_encoding(data: bytes) -> str:
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if even + odd <= len(data) // 16:
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"
