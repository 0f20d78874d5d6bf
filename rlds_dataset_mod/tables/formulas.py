"""Keeps a spreadsheet from running a text cell as a formula, by the apostrophe that marks text there."""

from __future__ import annotations

import re

# Apostrophes of the text's own count too, so that `unguard` gives back exactly what `guard` was given.
_FORMULA_START = re.compile(r"['\s]*[-=+@]")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA_START.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text) else text
