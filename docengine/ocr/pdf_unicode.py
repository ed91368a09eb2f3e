"""Turn the glyphs that a PDF draws into the characters that a reader sees, and find those that it cannot."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from docengine.geometry.boxes import compute_box_centers, compute_box_sizes
from docengine.ocr.pdf_glyphs import Glyphs, find_overlapping_pairs, find_right_to_left_codes

_COMBINING_MARKS = {
    ord(accent): mark
    for accents, mark in {
        "`ˋ": "\u0300",
        "´ˊ": "\u0301",
        "^ˆ": "\u0302",
        "~˜": "\u0303",
        "¯ˉ": "\u0304",
        "˘": "\u0306",
        "˙": "\u0307",
        "¨": "\u0308",
        "˚": "\u030a",
        "˝": "\u030b",
        "ˇ": "\u030c",
        "¸": "\u0327",
        "˛": "\u0328",
    }.items()
    for accent in accents + mark
}
_IS_ACCENT = np.isin(np.arange(0x370), list(_COMBINING_MARKS))
_MATH_SYMBOLS = {
    ord("¼"): ("=", 1.8, 5.0),
    ord("þ"): ("+", 0.92, 1.1),
    ord("ð"): ("(", 0.1, 0.33),
    ord("Þ"): (")", 0.1, 0.33),
}
"""The symbol that a code may stand for, and the range of that symbol's width divided by its height."""
_DOTTED_LETTERS = {"ı": "i", "ȷ": "j"}
_MAX_OVERPRINT_OFFSET = 0.15
"""In units of the font size. Synthetic bold and shadows repeat a glyph within it; "ll" is further apart."""
_MAX_UNREADABLE_FRACTION = 0.3
"""Above it, a font's remaining characters are not trusted either."""
_SAME_HEIGHT_LETTERS = "acemnorsuvwxz", "ABCDEFGHIKLMNOPRSTUVWXYZ", "bdhkl", "gpqy"
_ASCII_HEIGHTS = {
    character: height
    for characters, height in {
        _SAME_HEIGHT_LETTERS[0]: 0.5,
        _SAME_HEIGHT_LETTERS[1] + "0123456789bdghiklpqy": 0.71,
        "fjtJQ.,:;-()[]/'%=+<>*?": 0,
    }.items()
    for character in characters
}
"""Typical glyph heights in units of the font size. 0 marks common characters whose height varies."""
_MIN_SAMPLE_COUNT, _MAX_HEIGHT_OUTLIER_FRACTION = 8, 0.2
_RARE_SYMBOLS, _MIN_DISTINCT_SYMBOLS = "!\"#$%&'*+;<=>?@[\\]^`{|}~", 3


def find_cjk_codes(codes: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the Chinese, Japanese and Korean characters."""
    return (codes >= 0x2E80) & (
        (codes < 0xD800) | ((codes >= 0xFE10) & (codes < 0xFE50)) | (codes >> 8 == 0xFF)
    )


def drop_overprinted_glyphs(glyphs: Glyphs, is_overlapping: np.ndarray) -> Glyphs:
    """Keep the first copy of each glyph that is drawn repeatedly, among the (N,) `is_overlapping`."""
    if not len(indices := np.flatnonzero(is_overlapping)):
        return glyphs
    centers, sizes = compute_box_centers(glyphs.boxes[indices]), glyphs.font_sizes[indices, None]
    radii = sizes * _MAX_OVERPRINT_OFFSET / 2
    first, second = (
        indices[side] for side in find_overlapping_pairs(np.hstack([centers - radii, centers + radii]))
    )
    first, second, objects = np.minimum(first, second), np.maximum(first, second), glyphs.object_indices
    is_ligature = (objects[first] == objects[second]) & (second - first <= 2)
    is_copy = (glyphs.codes[first] == glyphs.codes[second]) & ~is_ligature
    is_copy &= abs(glyphs.font_sizes[first] / glyphs.font_sizes[second] - 1) < 0.2
    drop_mask = np.zeros(len(glyphs), bool)
    drop_mask[np.where(objects[first] > objects[second], first, second)[is_copy]] = True
    return glyphs.drop(drop_mask)


def compose_accents(glyphs: Glyphs) -> Glyphs:
    """Merge each accent that is drawn over or under a letter into it, as Unicode's composed form."""
    is_accent = _IS_ACCENT[glyphs.codes.clip(max=len(_IS_ACCENT) - 1)]
    if not is_accent.any():
        return glyphs
    codes, boxes, upright_boxes = glyphs.codes.copy(), glyphs.boxes.copy(), glyphs.upright_boxes
    centers, widths = compute_box_centers(upright_boxes), compute_box_sizes(upright_boxes)[:, 0]
    is_letter = _test_codes(codes, str.isalpha) & ~is_accent
    is_merged = np.zeros(len(glyphs), bool)
    for index in np.flatnonzero(is_accent).tolist():
        offsets, font_size = abs(centers - centers[index]), glyphs.font_sizes[index]
        is_base = (
            is_letter & (offsets[:, 0] < widths / 2 + 0.05 * font_size) & (offsets[:, 1] < 0.8 * font_size)
        )
        if (
            chr(codes[index]) in "`^~"
        ):  # ASCII characters in their own right, unless they share a letter's row
            is_base &= abs(np.arange(len(codes)) - index) == 1
        if not len(bases := np.flatnonzero(is_base)):
            continue
        base = bases[(offsets[bases].sum(axis=1) + font_size * (abs(bases - index) > 2)).argmin()]
        letter = _DOTTED_LETTERS.get(chr(codes[base]), chr(codes[base]))
        if len(composed := unicodedata.normalize("NFC", letter + _COMBINING_MARKS[codes[index]])) == 1:
            codes[base], is_merged[index] = ord(composed), True
            boxes[base, :2] = np.minimum(boxes[base, :2], boxes[index, :2])
            boxes[base, 2:] = np.maximum(boxes[base, 2:], boxes[index, 2:])
    is_upright = (glyphs.angles == 0)[:, None]
    upright_boxes = np.where(is_upright, boxes, upright_boxes)
    return replace(glyphs, codes=codes, boxes=boxes, upright_boxes=upright_boxes).drop(is_merged)


def reorder_ligatures(glyphs: Glyphs) -> Glyphs:
    """Restore the logical order of the letters of right-to-left ligatures, which pdfium reverses."""
    if not (is_right_to_left := find_right_to_left_codes(glyphs.codes)).any():
        return glyphs
    # The letters of a ligature have one box.
    is_joined = (
        (glyphs.boxes[1:] == glyphs.boxes[:-1]).all(axis=1) & is_right_to_left[1:] & is_right_to_left[:-1]
    )
    codes, ligatures = glyphs.codes.copy(), _get_presentation_ligatures()
    edges = np.flatnonzero(np.diff(is_joined, prepend=False, append=False))
    for start, stop in (edges.reshape(-1, 2) + np.array([0, 1])).tolist():
        letters = "".join(map(chr, codes[start:stop]))
        # pdfium expands a presentation form after reversing, so those letters are already in logical order.
        if letters not in ligatures or letters[::-1] in ligatures:
            codes[start:stop] = glyphs.codes[start:stop][::-1]
    return replace(glyphs, codes=codes)


def correct_math_symbols(glyphs: Glyphs) -> Glyphs:
    """Correct the operators of TeX-encoded symbol fonts that are mapped as Latin-1, by their proportions."""
    if not len(indices := np.flatnonzero(np.isin(glyphs.codes, list(_MATH_SYMBOLS)) & (glyphs.angles == 0))):
        return glyphs
    codes = glyphs.codes.copy()
    for index, (width, height) in zip(indices, compute_box_sizes(glyphs.boxes[indices]), strict=True):
        symbol, min_ratio, max_ratio = _MATH_SYMBOLS[codes[index]]
        if min_ratio * height < width < max_ratio * height:
            codes[index] = ord(symbol)
    return replace(glyphs, codes=codes)


def find_unreadable_glyphs(glyphs: Glyphs) -> np.ndarray:
    """Return an (N,) mask of the glyphs whose codes do not say what they show."""
    is_unreadable = _test_codes(
        glyphs.codes,
        lambda character: character == "\ufffd" or unicodedata.category(character) in ("Cc", "Cn", "Co"),
    )
    font_ids = glyphs.get_style_values("font_id")
    heights = (glyphs.boxes[:, 3] - glyphs.boxes[:, 1]) / glyphs.font_sizes
    if glyphs.angles.any():
        heights = np.where(
            glyphs.angles % 180 == 90, compute_box_sizes(glyphs.boxes)[:, 0] / glyphs.font_sizes, heights
        )
    is_measurable = (glyphs.angles % 90 == 0) & ~glyphs.is_missing
    for font_id in {style.font_id for style in glyphs.styles}:
        if not len(indices := np.flatnonzero(font_ids == font_id)):
            continue
        measured = indices[is_measurable[indices]]
        if len(unmapped := indices[glyphs.has_mapping_error[indices]]):
            samples = unmapped[is_measurable[unmapped] & ~is_unreadable[unmapped]]
            is_ascii_font = _has_ascii_heights(glyphs.codes[samples], heights[samples])
            is_unreadable[unmapped] |= (glyphs.codes[unmapped] > ord("z")) | (not is_ascii_font)
        if is_unreadable[indices].mean() > _MAX_UNREADABLE_FRACTION or _is_scrambled(
            glyphs.codes[measured], heights[measured]
        ):
            is_unreadable[indices] = True
    return is_unreadable


def _has_ascii_heights(codes: np.ndarray, heights: np.ndarray) -> bool:
    """Return whether the raw codes of a font without a mapping are ASCII, judging by the glyphs' heights."""
    expected = np.array([_ASCII_HEIGHTS.get(chr(code), np.nan) for code in codes.tolist()])
    if len(set(codes[expected > 0].tolist())) < 3:
        return False
    ratios = heights[expected > 0] / expected[expected > 0]
    match_count = np.count_nonzero(abs(ratios / max(np.median(ratios), 0.01) - 1) < 0.17)
    return bool(match_count > 0.9 * np.count_nonzero(expected != 0))


def _is_scrambled(codes: np.ndarray, heights: np.ndarray) -> bool:
    """Detect a font's wrong Unicode mapping: it gives mostly rare symbols, or letters of the wrong height."""
    ascii_codes = codes.clip(max=127)
    symbols = ascii_codes[_build_ascii_mask(_RARE_SYMBOLS)[ascii_codes]]
    if len(symbols) > len(codes) / 2 and len(np.unique(symbols)) >= _MIN_DISTINCT_SYMBOLS:
        return True
    sample_count = outlier_count = 0
    for letters in _SAME_HEIGHT_LETTERS:
        if len(samples := np.sort(heights[_build_ascii_mask(letters)[ascii_codes]])):
            median = samples[len(samples) // 2]
            outlier_count += np.count_nonzero(abs(samples - median) > 0.2 * median)
            sample_count += len(samples)
    return sample_count >= _MIN_SAMPLE_COUNT and outlier_count > _MAX_HEIGHT_OUTLIER_FRACTION * sample_count


@cache
def _build_ascii_mask(letters: str) -> np.ndarray:
    return np.array([chr(code) in letters for code in range(128)])


@cache
def _get_presentation_ligatures() -> frozenset[str]:
    return frozenset(unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB1D, 0xFEFD))


def _test_codes(codes: np.ndarray, predicate: Callable[[str], bool]) -> np.ndarray:
    """Return an (N,) mask from `predicate`, which is called once for each distinct character."""
    table = np.bincount(codes).astype(bool)
    table[table] = [predicate(chr(code)) for code in np.flatnonzero(table).tolist()]
    return table[codes]
