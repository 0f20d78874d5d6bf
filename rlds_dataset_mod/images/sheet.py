"""Lays labelled frames out as one PNG: a row for each camera, a group of columns for each episode."""

from __future__ import annotations

import io
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_BOX_WIDTH, _BOX_HEIGHT = 240, 150
_MARGIN, _GAP, _GROUP_GAP, _LINE = 16, 8, 28, 16
_MAX_TITLE_CHARACTERS = 150
_PAPER, _INK, _FAINT_INK, _BLANK = "#ffffff", "#14181f", "#4d5560", "#e6e8eb"


class Tile(NamedTuple):
    image: Image.Image | None
    caption: tuple[str, ...] = ()
    note: str = ""  # Stands where there is no image.


class Group(NamedTuple):
    title: str
    rows: list[list[Tile]]


def thumbnail(rgb: np.ndarray) -> Image.Image:
    """At the frame's own aspect ratio. A small frame is enlarged into blocks, so that it looks small."""
    height, width = rgb.shape[:2]
    scale = min(_BOX_WIDTH / width, _BOX_HEIGHT / height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.HAMMING
    return Image.fromarray(np.ascontiguousarray(rgb)).resize(size, method)


def draw_sheet(title: str, row_titles: Sequence[str], groups: Sequence[Group]) -> bytes:
    small, large = ImageFont.load_default(12), ImageFont.load_default(15)
    if len(title) > _MAX_TITLE_CHARACTERS:
        title = f"{title[:_MAX_TITLE_CHARACTERS]}..."

    def tile_width(tile: Tile) -> int:
        texts = [int(small.getlength(text)) + _GAP for text in (*tile.caption, tile.note)]
        return max(tile.image.width if tile.image else _BOX_HEIGHT, *texts)

    widths = [[max(map(tile_width, tiles)) for tiles in zip(*group.rows, strict=True)] for group in groups]
    spans = [
        max(sum(columns) + _GAP * (len(columns) - 1), int(large.getlength(group.title))) + _GROUP_GAP
        for group, columns in zip(groups, widths, strict=True)
    ]
    *lefts, right = itertools.accumulate(spans, initial=_MARGIN)
    caption_lines = max(len(tile.caption) for group in groups for row in group.rows for tile in row)
    row_height = 22 + _BOX_HEIGHT + caption_lines * _LINE + 14
    first_top = _MARGIN + 56
    width = max(right - _GROUP_GAP, *(_MARGIN + int(large.getlength(text)) for text in (title, *row_titles)))
    sheet = Image.new("RGB", (width + _MARGIN, first_top + row_height * len(row_titles)), _PAPER)
    pen = ImageDraw.Draw(sheet)

    def draw_tile(tile: Tile, left: int, top: int, width: int) -> None:
        if tile.image:
            box = (left - 1, top - 1, left + tile.image.width, top + tile.image.height)
            pen.rectangle(box, _FAINT_INK)  # Or a white frame would have no edge.
            sheet.paste(tile.image, (left, top))
        else:
            pen.rectangle((left, top, left + width - 1, top + _BOX_HEIGHT - 1), _BLANK)
            pen.text((left + width // 2, top + _BOX_HEIGHT // 2), tile.note, _INK, small, "mm")
        below = top + (tile.image.height if tile.image else _BOX_HEIGHT) + 4
        for number, line in enumerate(tile.caption):
            pen.text((left, below + number * _LINE), line, _FAINT_INK if number else _INK, small)

    pen.text((_MARGIN, _MARGIN), title, _INK, large)
    for number, row_title in enumerate(row_titles):
        top = first_top + number * row_height
        pen.line((_MARGIN, top - 5, width, top - 5), _BLANK)
        pen.text((_MARGIN, top - 1), row_title, _INK, large)
    for group, left, columns in zip(groups, lefts, widths, strict=True):
        pen.text((left, first_top - 28), group.title, _FAINT_INK, large)
        for number, row in enumerate(group.rows):
            for position, tile in enumerate(row):
                offset = sum(columns[:position]) + _GAP * position
                draw_tile(tile, left + offset, first_top + number * row_height + 22, columns[position])
    file = io.BytesIO()
    sheet.save(file, "PNG", optimize=True)
    return file.getvalue()
