"""Font faces that measure and rasterize words from cached glyphs.

FreeType renders each glyph once, at a reference size. Composing words from those bitmaps is about ten times
faster than rendering each word, and gives the exact ink box.
"""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageFont

REFERENCE_SIZE = 48
"""Pixels per em of the cached glyphs."""
_STANDARD_X_HEIGHT = 0.46
_UNMAPPED_CHARACTER = "\U0010fffd"


class Glyph(NamedTuple):
    """A coverage bitmap (H, W) and its offset from the pen position on the baseline, in reference pixels."""

    mask: np.ndarray
    left: int
    top: int
    advance: float


class WordMetrics(NamedTuple):
    """A word's advance width and its ink box relative to the pen position on the baseline, in em."""

    advance: float
    left: float
    top: float
    right: float
    bottom: float


class Face:
    """One font file. `normalize_x_height` rescales a font whose letters are unusually large or small."""

    def __init__(self, path: Path, fallback: "Face | None" = None, normalize_x_height: bool = False) -> None:
        self.path = path
        self._fallback = fallback
        self._normalize_x_height = normalize_x_height
        self._glyphs: dict[str, Glyph] = {}

    @cached_property
    def _font(self) -> ImageFont.FreeTypeFont:
        font = ImageFont.truetype(self.path, REFERENCE_SIZE, layout_engine=ImageFont.Layout.BASIC)
        if not self._normalize_x_height:
            return font
        x_height = -font.getbbox("xumn", anchor="ls")[1] / REFERENCE_SIZE
        return font.font_variant(size=REFERENCE_SIZE * _STANDARD_X_HEIGHT / x_height)

    @cached_property
    def _missing_glyph(self) -> Glyph:
        return self._render_glyph(_UNMAPPED_CHARACTER)

    def get_glyph(self, character: str) -> Glyph:
        """Return the glyph of `character`, from the fallback face if this one lacks it."""
        if (glyph := self._glyphs.get(character)) is None:
            glyph = self._render_glyph(character)
            is_missing = not glyph.mask.any() or np.array_equal(glyph.mask, self._missing_glyph.mask)
            if is_missing and self._fallback and not character.isspace():
                glyph = self._fallback.get_glyph(character)
            self._glyphs[character] = glyph
        return glyph

    def measure_word(self, text: str, tracking: float) -> WordMetrics:
        """Measure `text` with `tracking` em added after each glyph."""
        pen, left, top, right, bottom = 0.0, np.inf, np.inf, -np.inf, -np.inf
        for mask, glyph_left, glyph_top, advance in map(self.get_glyph, text):
            x = round(pen) + glyph_left
            left, right = min(left, x), max(right, x + mask.shape[1])
            top, bottom = min(top, glyph_top), max(bottom, glyph_top + mask.shape[0])
            pen += advance + tracking * REFERENCE_SIZE
        return WordMetrics(*(length / REFERENCE_SIZE for length in (pen, left, top, right, bottom)))

    def render_word(self, text: str, tracking: float, metrics: WordMetrics) -> np.ndarray:
        """Return the (H, W) uint8 coverage of the ink box that `metrics` gives, at the reference size."""
        left, top, right, bottom = (round(edge * REFERENCE_SIZE) for edge in metrics[1:])
        coverage = np.zeros((bottom - top, right - left), np.uint8)
        pen = 0.0
        for mask, glyph_left, glyph_top, advance in map(self.get_glyph, text):
            x, y = round(pen) + glyph_left - left, glyph_top - top
            window = coverage[y : y + mask.shape[0], x : x + mask.shape[1]]
            np.maximum(window, mask, out=window)
            pen += advance + tracking * REFERENCE_SIZE
        return coverage

    def _render_glyph(self, character: str) -> Glyph:
        bitmap, (left, top) = self._font.getmask2(character, "L", anchor="ls")
        mask = np.frombuffer(bytes(bitmap), np.uint8).reshape(bitmap.size[::-1])
        advance = self._font.getlength(character)
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if not len(rows):
            return Glyph(np.zeros((1, 1), np.uint8), 0, -1, advance)
        ink = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return Glyph(ink, left + int(columns[0]), top + int(rows[0]), advance)


class FontFamily(NamedTuple):
    """The faces of one typeface."""

    regular: Face
    bold: Face
    italic: Face
